//! Recovery for a system in C, from a few lines of `attest.toml`.

use hydra_tests::UpdateRig;

use super::*;

const ATTEST: &str = "
[recovery]
reset = true
heal = true
update = true

[attest.pump]
restart = true
fixed = ['max_flow']
per-device = ['trim']
erasable = ['dosed']";

fn integrate(project: &Project, source: &str, attest: &str) -> Result<String, String> {
    project.write("pump.c", source);
    project.compile(&project.path("pump.c"));
    project.integrate(&example("pump/pump.system"), attest)
}

#[test]
#[ignore = "needs seL4, U-Boot and a C compiler"]
fn from_a_card_a_pump_is_healed_erased_and_updated_and_keeps_its_calibration_in_c() {
    let project = Project::new();
    let update_rig = UpdateRig::new().unwrap();
    let source = example("pump/pump.c");
    integrate(&project, &source, ATTEST).unwrap();
    project.write("trim", [9, 1, 0, 0]);
    project.provision("a", "--data pump/trim=trim");
    let program = project.program("pump.elf");
    let device = project.path("fleet/a");
    fs::rename(project.path("v1"), update_rig.path("v1")).unwrap();
    update_rig.sign("v1", "owner", 1).unwrap();
    update_rig.make_card("v1", device.to_str().unwrap()).unwrap();
    let qemu = update_rig.boot(Setup::default()).unwrap();
    let operate = |line: &str| project.operate(&qemu, line);

    // The two variables share a page. Healing that page leaves the per-device `trim` alone.
    let [max_flow, trim] = ["max_flow", "trim"].map(|name| program.symbol(name).unwrap().start);
    qemu.flip("pump", max_flow).unwrap();
    assert_ends(&operate("heal"), "done", "1 page sent back and pump restarted");
    assert_ends(&operate("erase --yes"), "done", "measured as zeros: pump/dosed");
    qemu.flip("pump", trim).unwrap();
    assert_ends(&operate("heal"), "compromised", "only `reset` brings back per-device bytes");

    // A new table moves the calibration to another page.
    let longer = source + "const char table[5000] = {1};";
    integrate(&project, &longer, ATTEST).unwrap();
    assert_ne!(project.program("pump.elf").symbol("trim").unwrap().start, trim);
    fs::rename(project.path("v1"), update_rig.path("v2")).unwrap();
    update_rig.sign("v2", "owner", 2).unwrap();
    let line = format!("update --soak 0 --release {}", update_rig.path("v2").display());
    assert_ends(&operate(&line), "done", "it keeps version 2");
    assert_eq!(project.attest("a", &qemu, &[])["verdict"], "trusted");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn what_recovery_cannot_do_is_refused_at_its_line_in_c() {
    let project = Project::new();
    let source = example("pump/pump.c");
    for (from, to, line, why) in [
        ("restart = true\n", "", 11, "restart = true"),
        ("['dosed']", "['max_flow']", 12, "max_flow"),
        ("['dosed']", "['dose']", 12, "dose"),
        ("update = true", "update = true\ntrial-seconds = 1", 3, "from 5 seconds to a year"),
        ("update = true", "updates = true", 6, "updates"),
    ] {
        let error = integrate(&project, &source, &ATTEST.replace(from, to)).unwrap_err();
        let places = [format!("attest.toml:{line}"), format!("line {line}")];
        let has_line = places.iter().any(|place| error.contains(place));
        assert!(error.contains(why) && has_line, "{line}: {error}");
    }
}

#[test]
#[ignore = "needs seL4, a C compiler and AArch64"]
fn after_a_reset_a_ring_and_a_guests_ram_outside_the_kernels_are_zeros_in_c_on_aarch64() {
    let project = Project::with_sensor();
    let regions = [("ring", 0x5000_0000, 0x3000), ("guest", 0x4000_0000, 0x1000_0000)];
    let [ring, guest] = regions.map(|(name, start, size)| {
        format!(r#"<memory_region name="{name}" phys_addr="{start:#x}" size="{size:#x}"/>"#)
    });
    let inside = r#"<map mr="ring" vaddr="0x2000000" perms="rw"/>
        <virtual_machine name="linux" priority="5"><vcpu id="0"/>
        <map mr="guest" vaddr="0x40000000" perms="rw"/></virtual_machine>"#;
    let system = system(&[&ring, &guest, &sensor("meter", r#"priority="20""#, inside)]);
    project.integrate(&system, "background = ['linux']\n[recovery]\nreset = true").unwrap();
    let (qemu, _) = project.start(Setup::default());
    // QEMU loads its device tree into the first MiB of RAM at each reset.
    let ends = regions.map(|(_, start, size)| [start + size / 2, start + size - 4]);
    ends.as_flattened().iter().for_each(|address| qemu.poke(*address, b"left").unwrap());
    assert_eq!(project.operate(&qemu, "reset")["result"], "done");
    for address in ends.as_flattened() {
        assert_eq!(qemu.gdb().unwrap().read(*address, 4).unwrap(), [0; 4], "{address:#x}");
    }
}
