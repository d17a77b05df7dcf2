//! What `integrate` measures by default, and what a verdict says of the rest.

use super::*;

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn all_code_is_measured_with_nothing_declared_and_no_change_of_parent_in_c() {
    let project = Project::with_sensor();
    let system = system(&[&sensor("meter", "", ""), &sensor("logger", "", "")]);
    let said = project.integrate(&system, "").unwrap();
    assert!(!said.contains("as its parent"), "{said}");
    let (qemu, json) = project.start(Setup::default());
    let is_code_of = |domain: &str| {
        let mut regions = json["regions"].as_array().unwrap().iter();
        regions.any(|region| region["pd"] == domain && region["region"] == "code")
    };
    assert!(qemu.layout().0.len() >= 8 && qemu.layout().0.keys().all(|name| is_code_of(name)));
    assert!(lists(&json["not_measured"], "meter", ".sensor_settings"), "{json}");

    project.catches(&qemu, "logger", &project.program("sensor.elf"), "gains");
    let attest = Program::load(&programs(MACHINE.board, "release").join("attest.elf")).unwrap();
    qemu.flip("hydra-attest", attest.code.last().unwrap() + 0xfff).unwrap();
    assert_eq!(project.attest("a", &qemu, &[])["differences"][0]["pd"], "hydra-attest");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn settings_that_sddfs_build_copies_in_are_measured_unasked_in_c() {
    let project = Project::with_sensor();
    project.write("settings.data", b"sDDF\x06 and so on.");
    project.run(r#""$CROSS"objcopy --update-section .sensor_settings=settings.data sensor.elf"#);
    let (qemu, json) = project.deploy(&system(&[&sensor("meter", "", "")]), "");
    assert!(!lists(&json["not_measured"], "meter", ".sensor_settings"), "{json}");
    let program = project.program("sensor.elf");
    // A variable in the same page may change, and is not blamed.
    qemu.flip("meter", program.symbol("limit").unwrap().start).unwrap();
    project.catches(&qemu, "meter", &program, "site");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn code_that_nothing_measures_is_refused_until_declared_and_then_always_shown_in_c() {
    let project = Project::with_sensor();
    let map = |perms: &str| format!(r#"<map mr="plugin" vaddr="0x3000_0000" perms="{perms}"/>"#);
    project.write("plugin.bin", [1; 4096]);
    let system = system(&[
        r#"<memory_region name="plugin" prefill_path="plugin.bin"/>"#,
        &sensor("meter", r#"priority="20""#, &map("rx")),
        &sensor("loader", r#"priority="10""#, &map("rw")),
    ]);
    for attest in ["", "[attest.meter]\nmutable = ['plugin']"] {
        let expected = "app.system:3: meter can run plugin, which nothing measures";
        project.refuses(&system, attest, &[expected]);
    }
    let (qemu, json) = project.deploy(&system, "unmeasured-code = ['plugin']");
    assert_eq!(json["unmeasured_code"], json!([{"pd": "meter", "what": "plugin"}]));
    // The verifier of release 0.1.0 shows only this list.
    assert!(lists(&json["not_measured"], "meter", "plugin (executable)"), "{json}");
    for more in [&[][..], &["--incremental"], &["--region", "loader/code"]] {
        let said = succeeds(project.verifier("attest", "a", &qemu).args(more));
        assert!(said.contains("it can run code that is not measured, in plugin of meter"));
    }

    // The other way out is to measure it.
    project.integrate(&system, "[attest.meter]\nfixed = ['plugin']").unwrap();
    project.provision("a", "--update");
    let qemu = project.boot("a", Setup::default());
    assert_eq!(project.attest("a", &qemu, &[])["unmeasured_code"], json!([]));
    qemu.flip("meter", 0x3000_0000).unwrap();
    assert_eq!(project.attest("a", &qemu, &[])["differences"][0]["region"], "plugin");
}
