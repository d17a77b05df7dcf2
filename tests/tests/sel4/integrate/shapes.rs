//! Programs as any linker leaves them, and domains of any name and kind.

use super::*;

const TARGET: &str = "[attest.meter]\n";

impl Project {
    /// Integrates a system, and then starts it as the device `a`, which must be trusted.
    pub(super) fn deploy(&self, system: &str, attest: &str) -> (Qemu, Value) {
        self.integrate(system, attest).unwrap();
        self.start(Setup::default())
    }
}

fn alone() -> String {
    system(&[&sensor("meter", r#"priority="200""#, "")])
}

fn linked_by(linker: &str) -> (Project, Qemu) {
    let project = Project::new();
    project.compile_as(&source("sensor.c"), "sensor", "", linker);
    let (qemu, json) = project.deploy(&alone(), TARGET);
    assert_eq!(json["unmeasured_code"], json!([]));
    for symbol in ["spare", "gains"] {
        project.catches(&qemu, "meter", &project.program("sensor.elf"), symbol);
    }
    (project, qemu)
}

/// LLD marks the empty `.init_array`, and so all the data, as executable.
#[test]
#[ignore = "needs seL4, a C compiler and LLD"]
fn data_that_is_marked_executable_cannot_be_run_by_lld_in_c() {
    use object::{Object, ObjectSegment};
    let (project, _) = linked_by(r#"ld.lld -L"$SDK/lib" -Tmicrokit.ld"#);
    let file = fs::read(project.path("sensor.elf")).unwrap();
    let has_both = |rights: object::Permissions| rights.writable() && rights.executable();
    assert!(object::File::parse(&*file).unwrap().segments().any(|s| has_both(s.permissions())));
    // The audit reads the rights in the finished image, and nothing has been declared.
    succeeds(&mut project.hydra_image("audit --release v1"));
}

#[test]
#[ignore = "needs seL4, a C compiler and LLD"]
fn every_piece_is_measured_with_no_script_by_lld_in_c() {
    linked_by(
        "ld.lld --defsym __sel4_ipc_buffer_obj=0 --defsym __init_array_start=0 --defsym __init_array_end=0",
    );
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_program_with_an_earlier_libmicrokit_is_refused_in_c() {
    use object::{Object, ObjectSegment};
    let project = Project::with_sensor();
    let program = project.program("sensor.elf");
    let pointer = program.symbol("__sel4_ipc_buffer").unwrap().start;
    let mut bytes = fs::read(project.path("sensor.elf")).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let data = elf.segments().find(|s| (s.address()..s.address() + s.size()).contains(&pointer));
    let offset = data.map(|data| data.file_range().0 + pointer - data.address()).unwrap();
    // Up to 2.2.0, the buffer was the page after the program.
    let buffer = program.data.last().unwrap() + 4096;
    bytes[offset as usize..][..8].copy_from_slice(&buffer.to_le_bytes());
    project.write("sensor.elf", bytes);
    project.refuses(&alone(), TARGET, &["sensor.elf was linked with the libmicrokit of another"]);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn symbols_may_stand_in_another_file_in_c() {
    let project = Project::with_sensor();
    project.run(r#""$CROSS"strip sensor.elf -o stripped.elf"#);
    let system =
        alone().replace(r#""sensor.elf""#, r#""stripped.elf" path_for_symbols="sensor.elf""#);
    let (qemu, _) = project.deploy(&system, "[attest.meter]\nfixed = ['limit']");
    for symbol in ["spare", "limit"] {
        project.catches(&qemu, "meter", &project.program("sensor.elf"), symbol);
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn any_name_that_microkit_takes_will_do_in_c() {
    let domain = "Zähler 2/<b>&'1'";
    let region = "plant/line two/calibration_table_of_the_flow_meter.v2";
    let project = Project::with_sensor();
    project.write("table.bin", [7; 5000]);
    let map = format!(r#"<map mr="{region}" vaddr="0x3000_0000" perms="r" setvar_vaddr="table"/>"#);
    let system = system(&[
        &format!(r#"<memory_region name="{region}" prefill_path="table.bin"/>"#),
        &sensor("Zähler 2/&lt;b>&amp;'1'", r#"priority="9""#, &map),
    ]);
    let (qemu, _) = project.deploy(&system, &format!("[attest.\"{domain}\"]\nfixed = ['limit']"));
    project.catches(&qemu, domain, &project.program("sensor.elf"), "limit");
    qemu.flip(domain, 0x3000_1000).unwrap();
    let json = project.attest("a", &qemu, &["--region", &format!("{domain}/{region}")]);
    assert!(json["differences"][0]["pd"] == domain && json["differences"][0]["region"] == region);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_child_is_measured_and_its_parent_keeps_its_faults_in_c() {
    let project = Project::with_sensor();
    let program = project.program("sensor.elf");
    let spin = r#"<map mr="page" vaddr="0x3000_0000" setvar_vaddr="spins"/>"#;
    let child = sensor("meter", r#"priority="10" id="0""#, spin);
    let system = system(&[
        r#"<memory_region name="page" size="0x1000"/>"#,
        &sensor("boss", r#"priority="20""#, &child),
    ]);
    let (qemu, json) = project.deploy(&system, "[attest.meter]\nfixed = ['limit']");
    let mut regions = json["regions"].as_array().unwrap().iter();
    assert!(regions.any(|r| r["pd"] == "meter" && r["region"] == "data" && r["unlocked"] == true));
    project.catches(&qemu, "meter", &program, "limit");

    let init = program.symbol("init").unwrap();
    qemu.tamper("meter", init.start..init.end, |code| code.fill(0)).unwrap();
    poll(|| qemu.variable("boss", program.symbol("faults")?, |faults| faults[0] == 1)).unwrap();
    let json = project.attest("a", &qemu, &[]);
    assert!(json["verdict"] == "compromised" && json["crashes"]["count"] == 1, "{json}");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_childs_settings_are_measured_anew_in_every_incremental_attestation_in_c() {
    let project = Project::with_sensor();
    let child = sensor("meter", r#"priority="10" id="0""#, "");
    let system = system(&[&sensor("boss", r#"priority="20""#, &child)]);
    let (qemu, _) = project.deploy(&system, "[attest.meter]\nfixed = ['.sensor_settings']");
    assert_eq!(project.attest("a", &qemu, &["--incremental"])["verdict"], "trusted");
    // Nothing tracks these pages, so no digest of them may be reused.
    qemu.flip("meter", project.program("sensor.elf").symbol("site").unwrap().start).unwrap();
    assert_eq!(project.attest("a", &qemu, &["--incremental"])["verdict"], "compromised");
}

#[test]
#[ignore = "needs seL4, a C compiler and AArch64"]
fn a_vmm_is_measured_and_its_guest_is_left_out_by_its_own_name_in_c_on_aarch64() {
    let project = Project::with_sensor();
    let guest = r#"<virtual_machine name="linux" priority="5"><vcpu id="0"/></virtual_machine>"#;
    let system = system(&[&sensor("meter", r#"priority="20""#, guest)]);
    let (qemu, json) = project.deploy(&system, &format!("background = ['linux']\n{TARGET}"));
    assert!(lists(&json["not_measured"], "linux", "everything"), "{json}");
    project.catches(&qemu, "meter", &project.program("sensor.elf"), "spare");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_program_in_the_working_folder_is_found_in_c() {
    let project = Project::with_sensor();
    fs::create_dir(project.path("board")).unwrap();
    project.write("board/app.system", alone());
    for command in [
        "init --system board/app.system",
        "integrate --system board/app.system --attest attest.toml --out v1",
    ] {
        succeeds(project.hydra_image(command).args(["--board", MACHINE.board]));
    }
    assert!(project.path("v1/loader.img").exists());
}
