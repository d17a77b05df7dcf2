//! A `fixed` or `per-device` symbol among variables is tracked like a region.

use super::*;

const WRITER: &str = r#"<system><protection_domain name="writer" priority="20" budget="4000" period="10000">
    <program_image path="stores.elf"/></protection_domain></system>"#;

const PASSIVE: &str = r#"<system>
    <protection_domain name="writer" priority="20" passive="true"><program_image path="stores.elf"/></protection_domain>
    <protection_domain name="client" priority="10" budget="4000" period="10000"><program_image path="stores.elf"/></protection_domain>
    <channel><end pd="client" id="0" pp="true"/><end pd="writer" id="0"/></channel></system>"#;

const ATTEST: &str = "
[attest.writer]
fixed = ['limit', 'alone', 'quiet']
per-device = ['trim']
self-loaded = ['loaded']
untracked = ['quiet']";

/// Builds `stores.elf`. With `-mno-outline-atomics`, AArch64's GCC puts exclusive stores in line,
/// as builds for small systems do.
fn project(linker: &str) -> Project {
    let project = Project::new();
    let flags = if MACHINE.board.contains("aarch64") { "-mno-outline-atomics" } else { "" };
    project.compile_as(&source("stores.c"), "stores", flags, linker);
    project
}

fn is_tracked_to_the_byte(system: &str, linker: &str) {
    let project = project(linker);
    let said = project.integrate(system, ATTEST).unwrap();
    assert!(said.contains("writer/data shares a page with variables"), "{said}");
    project.write("trim", [9, 1, 0, 0]);
    project.write("loaded", [1, 0, 0, 0]);
    project.provision("a", "--data writer/trim=trim --data writer/loaded=loaded");
    let qemu = project.boot("a", Setup::default());

    let program = project.program("stores.elf");
    let page = |name: &str| program.symbol(name).unwrap().start / 4096;
    let neighbours = ["trim", "quiet", "loaded", "wide", "added"];
    assert!(neighbours.iter().all(|name| page(name) == page("limit")));
    let mut others = program.symbols.iter().filter(|symbol| symbol.name != "alone");
    assert!(others.all(|symbol| symbol.start / 4096 != page("alone")));
    let word = |name: &str| qemu.variable("writer", program.symbol(name)?, |words| words[0]);
    let command = |command: u64| {
        qemu.variable("writer", program.symbol("command").unwrap(), |w| w[0] = command).unwrap();
        poll(|| Ok(word("command")? == 0)).unwrap();
    };

    // Neither the variables nor the symbols whose writes are expected are held against the device.
    command(1);
    let locks = ["atomic", "detect", "all", "copy-lazy"].map(|lock| vec!["--lock", lock]);
    for how in locks.iter().chain([&vec!["--incremental"]]) {
        let rounds = word("rounds").unwrap();
        poll(|| Ok(word("rounds")? > rounds + 3)).unwrap();
        let json = project.attest("a", &qemu, how);
        assert_trusted_without_crashes(&json);
        assert!(lists(&json["not_measured"], "writer", "writes to quiet"), "{json}");
    }

    for (number, symbol) in [(2, "limit"), (3, "trim"), (4, "limit"), (5, "alone")] {
        command(number);
        let json = project.attest("a", &qemu, &[]);
        let [pages] = &json["written"].as_array().unwrap()[..] else { panic!("{symbol}: {json}") };
        assert_eq!(json["verdict"], "inconclusive", "{json}");
        assert_eq!(pages["start"], page(symbol) * 4096, "{json}");
        assert!(pages["symbols"].as_array().unwrap().contains(&json!(symbol)), "{json}");
        project.attest("a", &qemu, &["--ack"]);
        assert_eq!(project.attest("a", &qemu, &[])["verdict"], "trusted", "after {symbol}");
    }

    // An untracked symbol is still measured.
    command(6);
    let json = project.attest("a", &qemu, &[]);
    assert!(json["verdict"] == "compromised", "{json}");
    assert!(json["differences"][0]["changed"] == json!(["quiet"]), "{json}");
    assert_eq!(word("wrong").unwrap(), 0, "a store was not carried out as the program meant it");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_write_that_is_put_back_is_seen_and_one_to_a_neighbour_is_not_in_c() {
    is_tracked_to_the_byte(WRITER, GNU_LD);
}

#[test]
#[ignore = "needs seL4, a C compiler and LLD"]
fn symbols_are_tracked_in_a_passive_domain_linked_by_lld_in_c() {
    is_tracked_to_the_byte(PASSIVE, r#"ld.lld -L"$SDK/lib" -Tmicrokit.ld"#);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn what_cannot_be_tracked_as_declared_is_refused_with_the_way_out_in_c() {
    let project = project(GNU_LD);
    project.write("plugin.bin", [1; 4096]);
    let plugin = r#"<map mr="plugin" vaddr="0x3000_0000" perms="rx"/></protection_domain>
        <memory_region name="plugin" prefill_path="plugin.bin"/>"#;
    let system = WRITER.replace("</protection_domain>", plugin);
    let integrate = |lists: &str| project.integrate(&system, &format!("[attest.writer]\n{lists}"));

    let error = integrate("fixed = ['limit']").unwrap_err();
    assert!(error.contains("attest.toml:3") && error.contains("HYDRA_OWN_PAGE"), "{error}");
    let error = integrate("fixed = ['limit']\nuntracked = ['limit', 'quiet']").unwrap_err();
    assert!(error.contains("attest.toml:4: quiet is not measured"), "{error}");
    for way_out in ["fixed = ['limit']\nuntracked = ['limit']", "fixed = ['alone']"] {
        assert!(!integrate(way_out).unwrap().contains("shares a page"), "{way_out}");
    }
}
