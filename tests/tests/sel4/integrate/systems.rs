//! Systems in C that know nothing about attestation.

use hydra_tests::free_udp_address;

use super::*;

fn pump(attest: &str) -> (Project, Program) {
    let project = Project::new();
    project.compile(&in_checkout("examples/pump/pump.c"));
    let system = example("pump/pump.system");
    let map = r#"<map mr="curve" vaddr="0x2000_0000" perms="r"/></protection_domain>"#;
    let system = system
        .replace("</protection_domain>", map)
        .replace("</system>", r#"<memory_region name="curve" size="0x2000"/></system>"#);
    let said = project.integrate(&system, attest).unwrap();
    for change in ["pump: priority 254 becomes", "as its parent"] {
        assert!(said.contains(change), "{said}");
    }
    let program = project.program("pump.elf");
    (project, program)
}

fn keeps_ticking(qemu: &Qemu, program: &Program) {
    let ticks = || qemu.variable("pump", program.symbol("ticks")?, |ticks| ticks[0]);
    let before = ticks().unwrap();
    poll(|| Ok(ticks()? > before + 20)).unwrap();
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn the_guide_works_as_written_in_c() {
    let guide = fs::read_to_string(in_checkout("docs/guides/integrate.md")).unwrap();
    assert!(guide.contains(&example("pump/attest.toml")));
    let blocks = guide.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    let port = free_udp_address().unwrap().port();
    let script = format!(
        "trap 'kill $! 2>/dev/null || true' EXIT\n{}",
        String::from_iter(blocks).replace("7878", &port.to_string())
    );

    let project = Project::new();
    let tools = Path::new(tool("hydra-image").get_program()).with_file_name("");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(&project.folder);
    shell.env_remove("MAKEFLAGS").env_remove("BOARD");
    shell.env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()));
    shell.env("MICROKIT_SDK", sdk()).env("HYDRA_KIT", in_checkout("build/test/kit"));
    let said = succeeds(&mut shell);
    let verdicts = said.matches("trusted: the measured memory is what was shipped");
    assert_eq!(verdicts.count(), 2, "{said}");
    assert!(said.contains("left out  the kernel; data and stacks of"), "{said}");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn two_calibrated_devices_are_trusted_until_their_calibration_is_swapped_in_c() {
    let (project, program) = pump(
        "[attest.pump]\nfixed = ['max_flow']\nper-device = ['trim', 'curve']\nmutable = ['dosed']",
    );
    for (id, byte) in [("a", 1), ("b", 2)] {
        project.write(&format!("{id}.trim"), [byte, 1, 0, 0]);
        project.write(&format!("{id}.curve"), [byte; 5000]);
        project.provision(id, "--data pump/trim={id}.trim --data pump/curve={id}.curve");
    }
    let trim = program.symbol("trim").unwrap();
    for (id, byte) in [("a", 1), ("b", 2)] {
        let qemu = project.boot(id, Setup::default());
        assert_eq!(qemu.bytes("pump", trim).unwrap(), [byte, 1, 0, 0]);
        for more in ["", "--incremental", "--lock none", "--lock copy", "--incremental"] {
            keeps_ticking(&qemu, &program);
            let json = project.attest(id, &qemu, &Vec::from_iter(more.split_whitespace()));
            assert_eq!(json["verdict"], "trusted", "{json}");
            assert!(lists(&json["not_measured"], "pump", "dosed"), "{json}");
        }
        qemu.flip("pump", program.symbol("max_flow").unwrap().start).unwrap();
        assert_eq!(project.attest(id, &qemu, &[])["differences"][0]["region"], "data");
    }

    let files =
        fs::read_dir(project.path("fleet/a")).unwrap().map(|file| file.unwrap().file_name());
    let name = files.into_iter().find(|name| name.to_string_lossy().starts_with("data-")).unwrap();
    let [a, b] = ["a", "b"].map(|id| project.path("fleet").join(id).join(&name));
    let [of_a, of_b] = [&a, &b].map(|path| fs::read(path).unwrap());
    fs::write(a, of_b).and_then(|()| fs::write(b, of_a)).unwrap();
    for id in ["a", "b"] {
        let json = project.attest(id, &project.boot(id, Setup::default()), &[]);
        assert_eq!(json["verdict"], "compromised");
        assert_eq!(json["differences"][0]["region"], "curve");
        assert_eq!(json["differences"][1]["region"], "data");
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_restart_is_opt_in_and_leaves_attested_bytes_alone_in_c() {
    for restart in [false, true] {
        let (project, program) = pump(&format!(
            "[attest.pump]\nrestart = {restart}\nfixed = ['max_flow']\nself-loaded = ['trim']"
        ));
        project.write("trim", [7; 4]);
        project.provision("a", "--data pump/trim=trim");
        let mut qemu = project.boot("a", Setup::default());
        let verdict = |time| project.attest("a", &qemu, &["--load-time", time])["verdict"].clone();
        // Nothing has loaded `trim` yet.
        assert_eq!(["1h", "0"].map(verdict), ["inconclusive", "compromised"]);
        let [trim, dosed, dose] =
            ["trim", "dosed", "dose"].map(|name| program.symbol(name).unwrap());
        qemu.tamper("pump", trim.start..trim.end, |bytes| bytes.fill(7)).unwrap();
        // A pump that is paused in the middle of an addition overwrites the mark, so it is set
        // again until the pump has added to it.
        let mark = |dosed: &mut [u64]| {
            dosed[0] = dosed[0].max(1 << 60);
            dosed[0] > 1 << 60
        };
        wait_until(|| qemu.variable("pump", dosed, mark).unwrap());

        let swap = |mut with: [u8; 4], qemu: &Qemu| {
            qemu.tamper("pump", dose.start..dose.start + 4, |code| code.swap_with_slice(&mut with))
                .unwrap();
            with
        };
        let code = swap([0; 4], &qemu);
        qemu.wait_for("pump crash 1").unwrap();
        swap(code, &qemu);
        if restart {
            keeps_ticking(&qemu, &program);
        }
        let json = project.attest("a", &qemu, &[]);
        assert!(json["verdict"] == "trusted", "{json}");
        assert!((json["crashes"]["restarts"] != 0) == restart, "{json}");
        assert_eq!(qemu.variable("pump", dosed, |dosed| dosed[0] < 1 << 60).unwrap(), restart);
    }
}

#[test]
#[ignore = "needs seL4"]
fn twenty_spinning_targets_are_attested_and_told_apart() {
    let project = Project::new();
    let mut system = String::new();
    let mut attest = String::new();
    for n in 0..20 {
        system += &format!(
            r#"<memory_region name="table{n}" size="0x2000"/>
            <protection_domain name="app{n}" priority="{}"><program_image path="spinner.elf"/>
            <map mr="table{n}" vaddr="0x1000_0000" setvar_vaddr="config_vaddr"/>
            <map mr="table{n}" vaddr="0x2000_0000" setvar_vaddr="tables_vaddr"/></protection_domain>"#,
            n * 13
        );
        attest += &format!("[attest.app{n}]\nfixed = ['table{n}']\n");
    }
    project.integrate(&format!("<system>{system}</system>"), &attest).unwrap();
    project.provision("a", "");
    let qemu = project.boot("a", Setup::default().with(hydra_tests::malware::DETERMINISTIC));
    let json = project.attest("a", &qemu, &[]);
    assert_trusted_without_crashes(&json);
    let regions = json["regions"].as_array().unwrap().iter();
    let theirs = regions.filter(|region| region["pd"].as_str().unwrap().starts_with("app"));
    let theirs = theirs.filter(|region| region["region"] != "constants");
    assert_eq!(theirs.count(), 40, "the code and the table of each");
    qemu.flip("app17", 0x20_0fff).unwrap();
    let json = project.attest("a", &qemu, &[]);
    let differences = json["differences"].as_array().unwrap();
    assert!(differences.iter().map(|pages| &pages["pd"]).eq(["app17"]), "{json}");
}

/// Asserts that one of the SDK's examples prints the same with HYDRA as without, and is attested.
fn behaves_as_before(name: &str, attest: &str, last_line: &'static str, victim: (&str, u64)) {
    let example = Path::new(&std::env::var("MICROKIT_EXAMPLES").unwrap()).join(name);
    let project = Project { config: "debug", ..Project::new() };
    for path in fs::read_dir(&example).unwrap().map(|file| file.unwrap().path()) {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("c") => project.compile(&path),
            Some("bin") => {
                project.write(path.file_name().unwrap().to_str().unwrap(), fs::read(&path).unwrap())
            }
            _ => {}
        }
    }
    let system = example.join(name).with_extension("system");
    let mut stock = Command::new(sdk().join("bin/microkit"));
    stock.arg(&system).args(["--board", MACHINE.board, "--config", "debug"]);
    succeeds(stock.current_dir(&project.folder));
    project.write("layout.json", "{}");
    let environment = vec![("IDENTITY", "".into())];
    let setup = Setup { ready: last_line, counter: false, environment, ..Setup::default() };
    let own_lines = |qemu: &Qemu| -> Vec<String> {
        let console = qemu.console();
        let lines = console.lines().skip_while(|line| !line.starts_with("MON|"));
        lines.filter(|line| !line.starts_with("MON|")).map(Into::into).collect()
    };
    let before = own_lines(&Qemu::boot(project.folder.path(), &setup).unwrap());

    // The example prints through the kernel, so it keeps the UART.
    let attest = format!("keeps = ['uart']\n{attest}");
    project.integrate(&fs::read_to_string(system).unwrap(), &attest).unwrap();
    project.provision("a", "");
    let qemu = project.boot("a", setup);
    assert!(before.len() >= 3 && own_lines(&qemu) == before, "{before:?}\n{}", qemu.console());
    assert_eq!(project.attest("a", &qemu, &[])["verdict"], "trusted");
    qemu.flip(victim.0, victim.1).unwrap();
    assert_eq!(project.attest("a", &qemu, &[])["differences"][0]["pd"], victim.0);
}

#[test]
#[ignore = "needs seL4, a C compiler, the debug kernel and the example passive_server"]
fn sdk_example_passive_server_in_c() {
    let attest = "[attest.server]\n[attest.client]";
    let last_line = "running on clients scheduling context";
    behaves_as_before("passive_server", attest, last_line, ("server", 0x20_0000));
}

#[test]
#[ignore = "needs seL4, a C compiler, the debug kernel and the example mr_prefill"]
fn sdk_example_mr_prefill_in_c() {
    let attest = "[attest.mr_prefill]\nfixed = ['prefilled']";
    behaves_as_before("mr_prefill", attest, "prefilled data OK!", ("mr_prefill", 0x2000_1000));
}
