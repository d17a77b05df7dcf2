//! Rules for data, and the command that proposes them.

use super::*;

fn settings(names: &[&str]) -> (Project, String) {
    let project = Project::new();
    let builds = Vec::from_iter(names.iter().map(|name| Build::gcc(name, "-O2")));
    let system = project.build_each(&source("live/settings.c"), &builds);
    (project, system)
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn each_kind_of_rule_holds_for_a_healthy_domain_and_names_the_field_that_breaks_it() {
    let cases = [
        ("a", "channels", 8, 200, "constant", "channels[1].limit"),
        ("b", "channels", 12, 0xfffa, "value", "channels[1].trim"),
        ("c", "mode", 0, 3, "value", "mode"),
    ];
    let (project, system) = settings(&cases.map(|(name, ..)| name));
    let table = |name| {
        format!(
            "[live.{name}]\nconstant = ['channels[*].limit']\nranges = {{ 'channels[1].trim' = [-5, 5] }}\n\
             sets = {{ mode = [2, 5] }}\n"
        )
    };
    project.integrate(&system, &cases.map(|(name, ..)| table(name)).concat()).unwrap();
    let (qemu, json) = project.start(Setup::default());
    assert_eq!(json["assumptions"]["live_state"]["rules"], 9);
    let set = |name, symbol, offset, value: u16| {
        qemu.overwrite(name, project.address(name, symbol) + offset, &value.to_le_bytes()).unwrap()
    };
    set("a", "channels", 12, 5);
    set("a", "mode", 0, 5);
    assert_eq!(project.attest("a", &qemu, &[])["advice"], json!([]));
    project.stays_trusted(&qemu, 3);

    for (name, symbol, offset, value, kind, field) in cases {
        set(name, symbol, offset, value);
        let anomaly = project.anomaly_of(&qemu, name);
        assert!(anomaly["kind"] == kind && anomaly["field"] == field, "{anomaly}");
        assert!(anomaly["points_to"].is_null(), "the value stays on the device");
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_rule_that_cannot_hold_is_refused_at_its_line() {
    let (project, system) = settings(&["pump"]);
    for (rule, problem) in [
        ("constant = ['chanels']", "no one variable named chanels"),
        ("constant = ['channels[2].limit']", "channels has no [2]; an index is"),
        ("constant = ['channels->limit']", "cannot reach through a pointer"),
        ("constant = ['channels[0].limits']", "channels[0] has no .limits"),
        ("ranges = { gain = [0, 1] }", "gain is no integer"),
        ("ranges = { mode = [1] }", "a range has two numbers"),
        ("ranges = { mode = [5, 2] }", "ends below its start"),
        ("ranges = { 'channels[0].trim' = [0, 40000] }", "can hold only -32768 to 32767"),
        ("sets = { mode = [] }", "allows mode no value"),
        ("follow = ['mode']", "leads to a code pointer"),
    ] {
        project.refuses(&system, &format!("[live.pump]\n{rule}"), &["attest.toml:3", problem]);
    }
    project.refuses(&system, "[live.pump]\nsets = { a.b = [1] }", &["line 3", "needs quotes"]);
    project.refuses(&system, "[live.valve]", &["the system has no domain valve"]);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn the_rules_that_are_proposed_for_the_valve_hold_and_catch_a_raised_threshold() {
    let (project, qemu, _) = valve("");
    let mut propose =
        project.hydra_image("propose --release v1 --domain valve --program valve.elf --seconds 3");
    let proposed = succeeds(propose.arg("--gdb").arg(qemu.debugger_socket()));
    project.run(&Build::gcc("other", "-O1").line.replace("source.c", "valve.c"));
    let mut other = project.hydra_image("propose --release v1 --domain valve --program other.elf");
    let refusal = outcome(other.arg("--gdb").arg(qemu.debugger_socket())).unwrap_err();
    assert_contains(&refusal, "valve does not run the code of other.elf");
    drop(qemu);
    assert_contains(&proposed, r#""valve.alarms[1].threshold" = [5000]"#);
    assert!(!proposed.lines().any(|line| line.starts_with("\"ticks\"")), "{proposed}");

    // As a person would, the test widens the range that was seen to what the program allows.
    let opening =
        proposed.lines().find(|line| line.starts_with("\"opening\" = [")).expect(&proposed);
    let (project, qemu, _) = valve(&proposed.replace(opening, "opening = [0, 100]"));
    project.stays_trusted(&qemu, 20);
    qemu.overwrite("valve", project.address("valve", "valve") + 32, &[1]).unwrap();
    assert_eq!(project.anomaly_of(&qemu, "valve")["field"], "valve.alarms[1].threshold");
}
