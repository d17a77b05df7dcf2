//! The inspector, with the declarations that `init` writes: it finds a domain that is diverted with
//! its code intact, and never condemns a healthy one.

mod campaign;
mod frames;
mod rules;
mod services;
mod unwinding;

use hydra_tests::short_or_long;

use super::*;

/// A way to build a program: its name, and a line of the shell that makes `NAME.elf` of `source.c`.
struct Build {
    name: String,
    line: String,
}

const FLAGS: &str = r#"-g -ffreestanding -fno-pie -I"$SDK/include" -I"$KIT/include""#;

const SHADOW_CALL_STACK: &str =
    "-fsanitize=shadow-call-stack -ffixed-x18 -DHYDRA_SHADOW_CALL_STACK=512 -include hydra_app.h";

impl Build {
    fn gcc(name: &str, flags: &str) -> Self {
        let link = r#"-nostdlib -static -no-pie -Wl,--build-id=none -L"$SDK/lib" -Tmicrokit.ld"#;
        let line = format!(
            r#""$CROSS"gcc {FLAGS} -mstrict-align {flags} {link} source.c -lmicrokit -o {name}.elf"#
        );
        Self { name: name.into(), line }
    }

    fn clang(name: &str, flags: &str) -> Self {
        let target = match MACHINE.architecture {
            hydra_builder::Architecture::Aarch64 => "aarch64-none-elf -mstrict-align",
            hydra_builder::Architecture::Riscv64 => {
                "riscv64-none-elf -march=rv64imafdc -mabi=lp64d"
            }
        };
        let linker =
            if flags.contains("-flto") { r#"ld.lld -L"$SDK/lib" -Tmicrokit.ld"# } else { GNU_LD };
        let line = format!(
            "clang --target={target} {FLAGS} {flags} -c source.c\n{linker} source.o -lmicrokit -o {name}.elf"
        );
        Self { name: name.into(), line }
    }

    /// Returns both compilers at each level, with link-time optimisation and with a shadow call stack.
    fn all() -> Vec<Self> {
        let mut builds = vec![Self::gcc("gcc-lto", "-O2 -flto")];
        for level in ["0", "1", "2", "3", "s"] {
            builds.push(Self::gcc(&format!("gcc-{level}"), &format!("-O{level}")));
            builds.push(Self::clang(&format!("clang-{level}"), &format!("-O{level}")));
        }
        // LLD 14 cannot link the SDK's library for RISC-V, and GCC 12 has no shadow call stack there.
        if MACHINE.architecture == hydra_builder::Architecture::Aarch64 {
            builds.push(Self::clang("clang-lto", "-O2 -flto"));
            builds.push(Self::clang("clang-shadow", &format!("-O2 {SHADOW_CALL_STACK}")));
            builds.push(Self::gcc("gcc-shadow", &format!("-O2 {SHADOW_CALL_STACK}")));
        }
        builds
    }
}

impl Project {
    /// Builds a C file in each way, and returns a system with a domain for each.
    fn build_each(&self, source: &Path, builds: &[Build]) -> String {
        fs::copy(source, self.path("source.c")).unwrap();
        let domain = |Build { name, line }: &Build| {
            self.run(line);
            let timing = r#"priority="200" budget="100" period="4000" stack_size="0x4000""#;
            format!(
                r#"<protection_domain name="{name}" {timing}><program_image path="{name}.elf"/></protection_domain>"#
            )
        };
        system(&[&String::from_iter(builds.iter().map(domain))])
    }

    fn address(&self, domain: &str, symbol: &str) -> u64 {
        self.program(&format!("{domain}.elf")).symbol(symbol).unwrap().start
    }

    /// Attests one domain of the device `a` until it is compromised, and returns its anomaly.
    fn anomaly_of(&self, qemu: &Qemu, domain: &str) -> Value {
        let mut json = Value::Null;
        wait_until(|| {
            json = self.attest("a", qemu, &["--pd", domain]);
            json["verdict"] != "trusted"
        });
        let [anomaly] = &json["anomalies"].as_array().unwrap()[..] else { panic!("{json}") };
        assert!(json["verdict"] == "compromised" && anomaly["domain"] == domain, "{json}");
        anomaly.clone()
    }

    fn stays_trusted(&self, qemu: &Qemu, checks: usize) {
        for _ in 0..checks {
            assert_trusted_without_crashes(&self.attest("a", qemu, &["--incremental"]));
        }
    }
}

fn functions(anomaly: &Value) -> Vec<&str> {
    let frames = anomaly["stack"].as_array().unwrap().iter();
    frames.map(|frame| frame["function"].as_str().unwrap()).collect()
}

/// Builds the valve as its example is, with `init`'s declarations and `more`, and boots it.
fn valve(more: &str) -> (Project, Qemu, String) {
    let project = Project::new();
    project.write("valve.c", example("valve/valve.c"));
    project.write("valve.system", example("valve/valve.system"));
    project.run(&Build::gcc("valve", "-O2").line.replace("source.c", "valve.c"));
    let system = format!("--board {} --system valve.system", MACHINE.board);
    succeeds(&mut project.hydra_image(&format!("init {system}")));
    project.write("attest.toml", project.read("attest.toml") + more);
    let printed = succeeds(
        &mut project.hydra_image(&format!("integrate {system} --attest attest.toml --out v1")),
    );
    let (qemu, _) = project.start(Setup::default());
    (project, qemu, printed)
}

const ON_ALARM_1: u64 = 40;
const RECEIVED: u64 = 64;

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn each_hijack_of_the_valve_is_named_and_a_packet_of_code_addresses_is_none() {
    let (project, qemu, printed) = valve("");
    assert_contains(&printed, "live state of valve: call stack, 4 code pointers");
    let at = |symbol| project.address("valve", symbol);
    let packet = [at("open_fully"), at("ramp_down") + 4].map(u64::to_le_bytes).concat();
    qemu.overwrite("valve", at("valve") + RECEIVED, &packet.repeat(4)).unwrap();
    project.stays_trusted(&qemu, 20);
    drop(qemu);

    let hijacked = |hijack: &dyn Fn(&Qemu) -> anyhow::Result<()>| {
        let qemu = project.boot("a", Setup::default());
        hijack(&qemu).unwrap();
        let json = project.attest("a", &qemu, &[]);
        assert!(json["verdict"] == "compromised" && json["differences"] == json!([]), "{json}");
        let text = outcome(&mut project.verifier("attest", "a", &qemu)).unwrap_err();
        (json["anomalies"][0].clone(), text)
    };
    for (function, offset) in [("ramp_down", 4), ("open_fully", 0)] {
        let target = (at(function) + offset).to_le_bytes();
        let (anomaly, text) =
            hijacked(&|qemu| qemu.overwrite("valve", at("valve") + ON_ALARM_1, &target));
        assert_eq!(anomaly["field"], "valve.alarms[1].on_alarm");
        assert_eq!(anomaly["points_to"]["offset"], offset);
        assert_contains(&text, &format!("valve: valve.alarms[1].on_alarm points to {function}"));
    }

    let init = project.program("valve.elf").symbol("init").unwrap().clone();
    let (anomaly, text) = hijacked(&|qemu| {
        qemu.replace_return_address(
            "valve",
            at("wait_a_tick"),
            init.start..init.end,
            at("open_fully"),
        )
    });
    assert_eq!(anomaly["kind"], "return-address");
    assert_eq!(anomaly["points_to"]["function"], "open_fully");
    assert_eq!(functions(&anomaly).last(), Some(&"control"));
    assert_contains(&text, "control (valve.c:");

    let (anomaly, _) = hijacked(&|qemu| qemu.divert("valve", at("wait_a_tick"), at("open_fully")));
    assert_eq!(anomaly["kind"], "program-counter");
    assert_eq!(functions(&anomaly), ["open_fully", "control", "init", "main"]);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_hijack_between_attestations_stays_a_finding_until_it_is_healed_and_acknowledged() {
    let (project, qemu, _) = valve("[recovery]\nheal = true\n[attest.valve]\nrestart = true\n");
    let field = project.address("valve", "valve") + ON_ALARM_1;
    let point_at = |function| {
        qemu.overwrite("valve", field, &project.address("valve", function).to_le_bytes())
    };
    point_at("open_fully").unwrap();
    // A request for a range starts no check, so only one between attestations can find this.
    let code = project.address("valve", "init");
    let range = ["--pd", "valve", "--range", &format!("{code:x}..{:x}", code + 4)];
    wait_until(|| project.attest("a", &qemu, &range)["verdict"] == "compromised");
    point_at("close_valve").unwrap();

    let verdict = |more: &[&str]| project.attest("a", &qemu, more)["verdict"].clone();
    verdict(&["--ack"]);
    assert_eq!(verdict(&[]), "compromised", "an acknowledgement clears nothing before a restart");
    project.run("rm -f fleet/a/*.looks");
    let healed = project.operate(&qemu, "heal");
    assert_ends(&healed, "done", "valve restarted");
    assert_eq!(healed["pages"][0]["anomaly"]["field"], "valve.alarms[1].on_alarm");
    assert_eq!(project.anomaly_of(&qemu, "valve")["restarted"], true);
    verdict(&["--ack"]);
    assert_eq!(verdict(&[]), "trusted");

    point_at("open_fully").unwrap();
    assert_eq!(project.anomaly_of(&qemu, "valve")["restarted"], false);
}

#[test]
#[ignore = "needs seL4, a C compiler, Clang and LLD"]
fn no_compiler_or_level_gives_a_false_alarm_and_each_has_its_pointers_checked() {
    let project = Project::new();
    let builds = Build::all();
    let system = project.build_each(&source("live/habits.c"), &builds);
    let printed = project.integrate(&system, "").unwrap();
    assert!(
        !printed.contains("whose frames are not known") && !printed.contains("switches stacks"),
        "{printed}"
    );
    let (qemu, json) = project.start(Setup::default());
    assert_eq!(json["assumptions"]["live_state"]["stacks"], builds.len() + 2, "{printed}");

    // Once the programs have set themselves up, the peer alternates real functions with gadgets.
    let uptime_ns = |json: Value| json["consistency"]["intervals"][0]["from_ns"].as_u64().unwrap();
    let started_ns = uptime_ns(json);
    wait_until(|| {
        uptime_ns(project.attest("a", &qemu, &["--incremental"])) > started_ns + 2_100_000_000
    });
    for Build { name, .. } in &builds {
        qemu.overwrite(name, project.address(name, "packet") + 24, &[1]).unwrap();
    }
    project.stays_trusted(&qemu, short_or_long(100, 10_000));

    // Each of these pointers is one that the program goes on without calling.
    let hijacks = [
        ("plans", 16 + 24, "factory_only", "plans[1].second"),
        ("other_type", 0, "twice", "other_type"),
        ("arena", 8, "drop", "list->action"),
    ];
    for (Build { name, .. }, (variable, offset, target, field)) in
        builds.iter().zip(hijacks.iter().cycle())
    {
        let target = project.address(name, target).to_le_bytes();
        qemu.overwrite(name, project.address(name, variable) + offset, &target).unwrap();
        let anomaly = project.anomaly_of(&qemu, name);
        // The program copies `plans` into `current`, which may be found first.
        assert!(
            [*field, "current.second"].contains(&anomaly["field"].as_str().unwrap()),
            "{anomaly}"
        );
    }
}

#[test]
#[ignore = "needs seL4, a C compiler, Clang, LLD and AArch64"]
fn the_trap_of_a_compilers_check_is_a_finding_and_another_crash_is_not() {
    let project = Project::new();
    let protector = "-O2 -fstack-protector-strong -DHYDRA_STACK_PROTECTOR";
    let builds = [
        Build::gcc("gcc", protector),
        Build::clang("clang", protector),
        Build::clang(
            "cfi",
            "-O2 -flto -fvisibility=hidden -fsanitize=cfi-icall -fsanitize-trap=cfi-icall -fno-sanitize-ignorelist",
        ),
        Build::gcc("crasher", protector),
    ];
    let system = project.build_each(&source("live/hardened.c"), &builds);
    project.integrate(&system, "[attest.gcc]\nrestart = true").unwrap();
    let (qemu, _) = project.start(Setup::default());
    let attack = |name, number: u8| {
        qemu.overwrite(name, project.address(name, "attack"), &[number]).unwrap()
    };

    attack("crasher", 3);
    wait_until(|| project.attest("a", &qemu, &[])["crashes"]["count"] == 1);
    assert_eq!(project.attest("a", &qemu, &[])["verdict"], "trusted");
    for (name, number, kind, function) in [
        ("gcc", 1, "stack-protector", "receive"),
        ("clang", 1, "stack-protector", "receive"),
        ("cfi", 2, "control-flow-check", "dispatch"),
    ] {
        attack(name, number);
        let anomaly = project.anomaly_of(&qemu, name);
        assert!(
            anomaly["kind"] == kind && functions(&anomaly).iter().any(|f| f.starts_with(function)),
            "{anomaly}"
        );
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn without_debug_information_the_thread_is_checked_and_every_opt_out_shows() {
    let project = Project::new();
    let builds =
        [Build::gcc("bare", "-O2 -g0"), Build::gcc("excused", "-O2"), Build::gcc("odd", "-O2")];
    let system = project.build_each(&in_checkout("examples/valve/valve.c"), &builds);
    let settings = "[live.excused]\ncheck = false\n[live.odd]\nignore = ['valve']";
    let printed = project.integrate(&system, settings).unwrap();
    assert_contains(
        &printed,
        "not checked in bare: its code pointers, since its program has no debug information",
    );
    let (qemu, json) = project.start(Setup::default());
    assert!(lists(&json["assumptions"]["opted_out"], "excused", "live state"), "{json}");
    assert!(lists(&json["assumptions"]["opted_out"], "odd", "code pointers in valve"), "{json}");
    qemu.overwrite("odd", project.address("odd", "valve") + ON_ALARM_1, &[0xff; 4]).unwrap();
    project.stays_trusted(&qemu, 1);
    qemu.divert(
        "bare",
        project.address("bare", "wait_a_tick"),
        project.address("bare", "open_fully"),
    )
    .unwrap();
    assert_eq!(functions(&project.anomaly_of(&qemu, "bare"))[0], "open_fully");
    drop(qemu);

    assert!(!project.integrate(&system, "live-state = false").unwrap().contains("hydra-inspector"));
    project.provision("b", "");
    let qemu = project.boot("b", Setup::default());
    let text = outcome(&mut project.verifier("attest", "b", &qemu)).unwrap();
    assert_contains(&text, "live      not checked");
}
