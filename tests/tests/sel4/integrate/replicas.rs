//! Domains of other shapes than the gateway's, behind a voter.

use hydra_tests::COUNTING;

use super::*;

const SYSTEM: &str = r#"<system>
    <memory_region name="input" size="0x3000"/><memory_region name="output" size="0x3000"/>
    <memory_region name="heap" size="0x20_0000"/><memory_region name="table" prefill_path="table.bin"/>
    <protection_domain name="client" priority="10" budget="300" period="1000"><program_image path="client.elf"/>
      <map mr="input" vaddr="0x100_0000" setvar_vaddr="input"/><map mr="output" vaddr="0x200_0000" perms="r" setvar_vaddr="output"/>
    </protection_domain>
    <protection_domain name="service" priority="20" SERVICE><program_image path="service.elf"/>
      <map mr="input" vaddr="0x300_0000" perms="r" setvar_vaddr="input"/><map mr="output" vaddr="0x400_0000" setvar_vaddr="output"/>
      <map mr="heap" vaddr="0x600_0000" setvar_vaddr="heap" setvar_size="heap_size"/>
      <map mr="table" vaddr="0x800_0000" perms="r" setvar_vaddr="table"/>
    </protection_domain>
    <protection_domain name="backend" priority="30" passive="true"><program_image path="backend.elf"/></protection_domain>
    <channel><end pd="client" id="0" pp="true"/><end pd="service" id="61"/></channel>
    <channel><end pd="client" id="1"/><end pd="service" id="7"/></channel>
    <channel><end pd="service" id="3" pp="true" setvar_id="backend"/><end pd="backend" id="9"/></channel>
    </system>"#;

const THREE: &str = "[replicate.service]\ncopies = 3\n";

/// Builds the three programs of `exchange.c`. The client stops after `last_round`.
fn exchange(last_round: u64) -> Project {
    let project = Project::new();
    for name in ["client", "service", "backend"] {
        let flags =
            format!("-D{} -DLAST_ROUND={last_round}UL -mno-strict-align", name.to_uppercase());
        project.compile_as(&source("exchange.c"), name, &flags, GNU_LD);
    }
    project.write("table.bin", Vec::from_iter((0..4096).map(|index| (index % 251) as u8)));
    project
}

impl Project {
    fn client_word(&self, qemu: &Qemu, name: &str) -> anyhow::Result<u64> {
        qemu.variable("client", self.program("client.elf").symbol(name)?, |words| words[0])
    }

    /// Boots the system with these attributes on the service, and these lines in `attest.toml`.
    fn boot_exchange(&self, attributes: &str, attest: &str) -> Qemu {
        self.integrate(&SYSTEM.replace("SERVICE", attributes), attest).unwrap();
        self.provision("a", if self.path("fleet").exists() { "--update" } else { "" });
        self.boot("a", Setup::default().with(COUNTING))
    }

    fn result(&self, qemu: &Qemu, rounds: u64) -> u64 {
        poll(|| Ok(self.client_word(qemu, "rounds")? >= rounds)).unwrap();
        self.client_word(qemu, "result").unwrap()
    }

    /// Waits until there have been `count` faults, and all three copies serve again.
    fn repaired(&self, qemu: &Qemu, count: u64) -> Value {
        let domain = |json: &Value| json["hardware_faults"]["domains"][0].clone();
        let is_over = |domain: Value| domain["count"] == count && domain["serving"] == 3;
        wait_until(|| is_over(domain(&self.attest("a", qemu, &["--pd", "client"]))));
        self.attest("a", qemu, &["--pd", "service"])
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn peers_cannot_tell_copies_from_the_domain_in_c() {
    let project = exchange(200);
    let plain = project.result(&project.boot_exchange("", ""), 200);
    // With a budget, the client can run in the middle of an event.
    let both = "[replicate.service]\ncopies = 2\n[replicate.backend]\ncopies = 3\ncheck-ms = 10";
    for (attributes, attest) in [("", THREE), (r#"budget="300" period="1000""#, both)] {
        let qemu = project.boot_exchange(attributes, attest);
        assert_eq!(project.result(&qemu, 200), plain, "{attest}");
        let json = project.attest("a", &qemu, &[]);
        assert!(json["verdict"] == "trusted" && json["hardware_faults"].is_null(), "{json}");
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_large_copy_is_rebuilt_while_the_others_serve_and_a_changed_setting_stays_a_finding_in_c() {
    let project = exchange(4000);
    let plain = project.result(&project.boot_exchange("", ""), 4000);
    let qemu = project.boot_exchange("", &format!("{THREE}[attest.service]\nfixed = ['limit']"));
    let program = project.program("service.elf");
    let at = |symbol: &str| program.symbol(symbol).unwrap().start;

    // The variable beside the setting is not measured.
    qemu.flip("service", at("calls") + 4).unwrap();
    assert_eq!(project.repaired(&qemu, 1)["verdict"], "trusted");
    qemu.flip("service#3", at("limit")).unwrap();
    let json = project.repaired(&qemu, 2);
    assert!(project.client_word(&qemu, "rounds").unwrap() < 4000, "it was over before the repairs");
    let fault = &json["hardware_faults"]["domains"][0]["latest"][1];
    assert_eq!(json["verdict"], "inconclusive");
    assert_eq!(json["written"][0]["pd"], "service#3");
    assert_eq!(json["written"][0]["changed"], json!(["limit"]));
    assert_eq!(fault["copy"], 3);
    assert_eq!(fault["symbol"], "limit");
    assert_eq!(fault["measured"], true);
    assert_eq!(project.result(&qemu, 4000), plain);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn an_unfit_domain_and_bad_settings_are_refused_by_name_in_c() {
    let project = exchange(1);
    project.write(
        "clock.c",
        "void init(void) {} void notified(unsigned c) {}
        unsigned long now(void) { unsigned long t;
        #ifdef __riscv
        __asm__ volatile(\"rdtime %0\" : \"=r\"(t));
        #else
        __asm__ volatile(\"mrs %0, cntvct_el0\" : \"=r\"(t));
        #endif
        return t; }",
    );
    project.compile(&project.path("clock.c"));
    let system = SYSTEM.replace("SERVICE", "");
    let program = r#"<program_image path="service.elf"/>"#;
    let with = |inside: &str| system.replace(program, &format!("{program}{inside}"));
    let registers = format!(
        r#"<memory_region name="clock" size="0x1000" phys_addr="{:#x}"/></system>"#,
        MACHINE.harmless
    );
    let device = with(r#"<map mr="clock" vaddr="0x900_0000" cached="false"/>"#)
        .replace("</system>", &registers);
    let child = with(
        r#"<protection_domain name="child" id="0"><program_image path="backend.elf"/></protection_domain>"#,
    );
    let as_driver = format!("drivers = ['service']\n{THREE}");
    let with_irq = with(&format!(r#"<irq irq="{}" id="20"/>"#, MACHINE.other_irq));
    let three_and = |more: &str| format!("{THREE}{more}");
    let declaring = |lists: &str| format!("{THREE}[attest.service]\n{lists}");
    let with_clock = system.replace("backend.elf", "clock.elf");
    for (system, attest, cause) in [
        (&device, as_driver.clone(), "app.system:7: clock is uncached or has a physical address"),
        (&with_irq, as_driver, "it takes an interrupt"),
        (&with_clock, "[replicate.backend]\ncopies = 2".into(), "now reads a clock"),
        (&child, THREE.into(), "it is the parent of child"),
        (&child, "[replicate.child]\ncopies = 2".into(), "it has a parent"),
        (&system, declaring("per-device = ['limit']"), "attest.toml:5: it has per-device bytes"),
        (&system, declaring("fixed = ['region:input']"), "its copies see only stand-ins for input"),
        (&system, declaring("restart = true"), "only its voter can restart it"),
        (&system, THREE.replace('3', "4"), "attest.toml:2: `copies` is 2 or 3"),
        (&system, THREE.replace("service", "servise"), "the system has no domain servise"),
        (&system, three_and("cores = [0, 1]"), "`cores` needs a number for each of the 3 copies"),
        (&system, three_and("cores = [0, 1, 2]"), "attest.toml:2: this kernel has 1 core"),
        (&system, three_and("on-difference = 'go on'"), "is stop or restart"),
        (&system, three_and("timeout-ms = 5"), "the timeout is from 22 ms"),
    ] {
        project.refuses(system, &attest, &[cause]);
    }
}
