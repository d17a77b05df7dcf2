//! Every domain's crash is seen and named, whoever its parent is.

use super::*;

const WRITE: u64 = 1;
const TRAP: u64 = 2;
const CALL: u64 = 3;

/// Returns the XML of a domain that runs `crasher.elf`.
fn crasher(name: &str, attributes: &str, inside: &str) -> String {
    sensor(name, attributes, inside).replacen("sensor.elf", "crasher.elf", 1)
}

/// Returns the XML of a crasher that polls its variable `command`, which the test sets.
fn polling(name: &str, attributes: &str, inside: &str) -> String {
    let polls = r#"<map mr="page" vaddr="0x3000_0000" perms="r" setvar_vaddr="polls"/>"#;
    let attributes = format!(r#"priority="10" budget="200" period="10000" {attributes}"#);
    crasher(name, &attributes, &format!("{polls}{inside}"))
}

fn calls(client: &str, server: &str) -> String {
    format!(
        r#"<channel><end pd="{client}" id="0" pp="true"/><end pd="{server}" id="0"/></channel>"#
    )
}

fn project() -> Project {
    let project = Project::new();
    project.compile(&source("crasher.c"));
    project
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn each_crash_is_named_and_a_parent_still_answers_its_childs_faults_in_c() {
    let project = project();
    let children = [
        polling("child", r#"id="0""#, ""),
        crasher("passive-child", r#"priority="15" id="1" passive="true""#, ""),
        polling("pager", r#"id="2""#, ""),
    ];
    // Only AArch64's kernel has a hypervisor. Elsewhere the domain is one more without a parent.
    let guest = r#"<virtual_machine name="linux" priority="5"><vcpu id="0"/></virtual_machine>"#;
    let guest = if MACHINE.board.contains("aarch64") { guest } else { "" };
    let system = system(&[
        r#"<memory_region name="page" size="0x1000"/>"#,
        &crasher("boss", r#"priority="20""#, &children.concat()),
        &crasher("server", r#"priority="15" passive="true""#, ""),
        &["plain", "client", "caller", "adopted"].map(|name| polling(name, "", "")).concat(),
        &polling("vmm", "", guest),
        &calls("client", "server"),
        &calls("caller", "passive-child"),
    ]);
    let (qemu, json) = project.deploy(&system, "expected-faults = ['pager']\n[attest.adopted]");
    assert!(lists(&json["not_measured"], "pager", "crashes"), "{json}");

    let program = project.program("crasher.elf");
    let word = |domain: &str, name: &str| qemu.variable(domain, program.symbol(name)?, |w| w[0]);
    let command = |domain: &str, command: u64| {
        qemu.variable(domain, program.symbol("command").unwrap(), |w| w[0] = command).unwrap();
    };
    let crashes = || project.attest("a", &qemu, &["--region", "boss/code"])["crashes"].clone();
    command("pager", WRITE);
    poll(|| Ok(word("pager", "survived")? == 1)).unwrap();

    let cases = [
        ("plain", WRITE, "plain", "write_nowhere", json!(0x40)),
        ("vmm", TRAP, "vmm", "give_up", Value::Null),
        ("adopted", TRAP, "adopted", "give_up", Value::Null),
        ("client", CALL, "server", "write_nowhere", json!(0x80)),
        ("child", WRITE, "child", "write_nowhere", json!(0x40)),
        ("caller", CALL, "passive-child", "write_nowhere", json!(0x80)),
    ];
    for (count, (actor, action, domain, function, address)) in (1..).zip(cases) {
        command(actor, action);
        wait_until(|| crashes()["count"] == count);
        let crash = &crashes()["last"];
        let named = [&crash["domain"], &crash["function"], &crash["address"]];
        assert_eq!(named, [&json!(domain), &json!(function), &address], "{crash}");
        let code = program.symbol(function).unwrap();
        assert!((code.start..code.end).contains(&crash["pc"].as_u64().unwrap()), "{crash}");
    }

    // The parent got each fault once, from the kernel, and its reply let the child go on.
    poll(|| Ok(word("child", "survived")? == 1 && word("caller", "survived")? == 1)).unwrap();
    assert_eq!(word("boss", "faults").unwrap(), 3);
    assert_eq!(crashes()["count"], 6);
    assert_eq!(word("plain", "survived").unwrap() + word("client", "survived").unwrap(), 0);

    // A later crash of the same child is seen too.
    wait_until(|| {
        command("child", WRITE);
        crashes()["last"]["domain"] == "child"
    });
    assert_eq!(project.attest("a", &qemu, &[])["verdict"], "trusted");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn what_cannot_be_watched_as_declared_is_refused_by_name_in_c() {
    let project = project();
    let system = system(&[&crasher("plain", "", "")]);
    let reporting = |service| format!("[recovery]\n{service} = true\nhealth-reports = ['plain']");
    for (attest, why) in [
        ("expected-faults = ['plain']", "app.system:2: no parent of yours handles"),
        ("expected-faults = ['pager']", "attest.toml:2: the system has no domain pager"),
        (&reporting("update"), "attest.toml:4: plain's program has no word"),
        (&reporting("reset"), "attest.toml:4: only a trial waits"),
    ] {
        project.refuses(&system, attest, &[why]);
    }
}
