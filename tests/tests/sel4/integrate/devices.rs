//! Applications that drive devices themselves.

use super::*;

/// Returns a system whose one domain drives the network card, the disk and the entropy source.
fn own_stack(more: &str) -> String {
    let [nic, disk, rng] = MACHINE.virtio;
    let devices = [
        ("nic", nic, 0x1000),
        ("disk", disk, 0x1000),
        ("rng", rng, 0x1000),
        ("dma", 0xb000_0000, 0x2_8000),
    ];
    let regions = devices.map(|(name, at, size)| {
        format!(r#"<memory_region name="{name}" phys_addr="{at}" size="{size}"/>"#)
    });
    let maps = devices.map(|(name, at, _)| {
        format!(r#"<map mr="{name}" vaddr="{at}" cached="{}" setvar_vaddr="{name}_vaddr" setvar_size="{name}_size"/>"#, name == "dma")
    });
    format!(
        r#"<system>{}<protection_domain name="stack" priority="100" stack_size="0x20000">
        <program_image path="own-stack.elf"/><irq {} id="0"/>{}{more}</protection_domain></system>"#,
        regions.concat(),
        MACHINE.nic_irq,
        maps.concat()
    )
}

const KEEPS: &str = "keeps = ['nic', 'disk', 'rng', 'timer', 'watchdog']\ndrivers = ['stack']\ntrusted = ['stack']\n";

#[test]
#[ignore = "needs seL4"]
fn an_application_with_its_own_nic_and_storage_carries_attestation() {
    let project = Project::new();
    let attest = "network = { domain = 'stack', channel = 5 }\nboot-id = { domain = 'stack', channel = 6 }\n[attest.stack]";
    let undeclared = format!("{}{attest}", KEEPS.replace("drivers = ['stack']", ""));
    let cause = r#"stack holds the device nic; add "stack" to `drivers`"#;
    project.refuses(&own_stack(""), &undeclared, &[cause]);
    let said = project.integrate(&own_stack(""), &format!("{KEEPS}{attest}")).unwrap();
    assert!(!said.contains("hydra-net") && !said.contains("hydra-driver"), "{said}");
    assert!(said.contains("stack: is trusted to give the boot id, on channel 6"), "{said}");
    project.provision("a", "--ip 10.0.2.15/24");
    let boot_ids = [(); 2].map(|()| {
        let qemu = project.boot("a", Setup::default());
        let json = project.attest("a", &qemu, &[]);
        assert_eq!(json["verdict"], "trusted");
        qemu.flip("stack", 0x20_0000).unwrap();
        assert_eq!(project.attest("a", &qemu, &[])["verdict"], "compromised");
        json["boot_id"].clone()
    });
    assert_ne!(boot_ids[0], boot_ids[1]);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn an_application_carries_attestation_with_the_c_header_in_c() {
    let project = Project::new();
    project.compile(&source("relay.c"));
    relays(&project, "");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn three_copies_carry_attestation_with_the_kits_rust_crate_in_c() {
    let project = Project::new();
    let kit = in_checkout("build/test/kit/rust/hydra-channel");
    let manifest = format!(
        "package = {{ name = 'relay', edition = '2024' }}
        lib = {{ path = {:?}, crate-type = ['staticlib'] }}
        dependencies.hydra-channel.path = {kit:?}",
        source("relay.rs")
    );
    project.write("Cargo.toml", manifest);
    // `relay.rs` is in no workspace, so it is linted here.
    project.run("cargo fmt --check");
    project.run("cargo clippy --offline --target $RUST_TARGET --target-dir . -- -D warnings");
    project.run("cargo build --offline --target $RUST_TARGET --target-dir . --release");
    let linker =
        format!("{GNU_LD} --gc-sections -u notified -u boot_id $RUST_TARGET/release/librelay.a");
    project.compile_as(&source("relay.c"), "relay", "-DIN_RUST", &linker);
    relays(&project, "[replicate.relay]\ncopies = 3");
}

/// Checks a system in which `relay.elf` passes datagrams between an application's stack and attest,
/// and gives the boot id.
fn relays(project: &Project, more: &str) {
    project.write("settings.bin", [0; 256]);
    let maps = |[first, second]: [&str; 2]| {
        format!(
            r#"<map mr="up" vaddr="0x3000_0000" setvar_vaddr="{first}"/><map mr="down" vaddr="0x3100_0000" setvar_vaddr="{second}"/>"#
        )
    };
    let relay = format!(
        r#"<memory_region name="up" size="0x8000"/><memory_region name="down" size="0x8000"/>
        <memory_region name="settings" prefill_path="settings.bin"/>
        <protection_domain name="relay" priority="90"><program_image path="relay.elf"/>{}</protection_domain>
        <channel><end pd="stack" id="5"/><end pd="relay" id="1"/></channel></system>"#,
        maps(["from_stack", "to_stack"])
    );
    let settings =
        r#"<map mr="settings" vaddr="0x3200_0000" perms="r" setvar_vaddr="hydra_network"/>"#;
    let system = own_stack(&(maps(["hydra_requests", "hydra_replies"]) + settings))
        .replace("</system>", &relay);
    let attest = format!(
        "{KEEPS}network = {{ domain = 'relay', channel = 5 }}\nboot-id = {{ domain = 'relay', channel = 6 }}\n[attest.relay]\n{more}"
    );
    let cause = "stack can reach all RAM by DMA, through nic";
    project.refuses(&system, &attest.replace("trusted = ['stack']", ""), &[cause]);
    project.integrate(&system, &attest).unwrap();
    // The network settings are mapped only into the relay, so build them into the stack.
    project.provision("a", "--ip 10.0.2.15/24");
    project.write("settings.bin", &fs::read(project.path("fleet/a/identity.bin")).unwrap()[256..]);
    project.integrate(&system, &attest).unwrap();
    project.provision("a", "--update");

    let qemu = project.boot("a", Setup::default());
    // Enough datagrams to wrap both rings.
    for _ in 0..40 {
        let json = project.attest("a", &qemu, &[]);
        assert!(json["verdict"] == "trusted" && json["boot_count"] == 42, "{json}");
        assert!(json["hardware_faults"].is_null(), "{json}");
    }
}

#[test]
#[ignore = "needs seL4, QEMU 10, the boards and AArch64"]
fn on_the_boards_an_application_keeps_its_timer_and_watchdog_qemu10() {
    let system = r#"<system>
        <memory_region name="gpt" phys_addr="0x302d_0000" size="0x1000"/>
        <memory_region name="wdog" phys_addr="0x3028_0000" size="0x1000"/>
        <protection_domain name="tick" priority="254"><program_image path="timer.elf"/><irq irq="87" id="0"/>
        <map mr="gpt" vaddr="0x800_0000" cached="false" setvar_vaddr="timer_vaddr" setvar_size="timer_size"/>
        <map mr="wdog" vaddr="0x900_0000" cached="false" setvar_vaddr="watchdog_vaddr" setvar_size="watchdog_size"/>
        </protection_domain></system>"#;
    let project = Project::new();
    let board = "imx8mp_evk";
    let error = project.integrate_for(board, system, "[attest.tick]").unwrap_err();
    assert!(error.contains("app.system:3: your system drives the watchdog"), "{error}");
    let attest = "keeps = ['watchdog']\ndrivers = ['tick']\n[attest.tick]";
    project.integrate_for(board, system, attest).unwrap();
    project.provision("a", "");
    succeeds(&mut project.hydra_image("counter --release v1 --card v1/counter.img"));
    let json = project.attest("a", &project.boot("a", Setup { board, ..Setup::default() }), &[]);
    assert_trusted_without_crashes(&json);
}

#[test]
#[ignore = "needs seL4"]
fn writable_code_is_refused_until_it_is_declared() {
    let system = r#"<system><memory_region name="jit" size="0x1000"/>
        <protection_domain name="app"><program_image path="ticker.elf"/>
        <map mr="jit" vaddr="0x800_0000" perms="rwx"/></protection_domain></system>"#;
    let integrate = |line: &str| Project::new().integrate(system, &format!("{line}\n[attest.app]"));
    assert!(integrate("").unwrap_err().contains("app can both write and run jit"));
    let error = integrate("writable-code = ['jot']").unwrap_err();
    assert_contains(&error, "attest.toml:2: the system has no mapped region or domain jot");
    integrate("writable-code = ['jit', 'app', 'jit']").unwrap();
}

/// Returns a system whose one domain maps a physical page, and has the `<irq>` element `irq`.
fn holding(address: u64, irq: &str) -> String {
    let region = format!(r#"<memory_region name="held" size="0x1000" phys_addr="{address}"/>"#);
    let map = r#"<map mr="held" vaddr="0x3000_0000" cached="false"/>"#;
    system(&[&region, &sensor("meter", "", &format!("{map}{irq}"))])
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_buffer_in_ram_needs_no_declaration_wherever_it_lies_in_c() {
    for address in [
        MACHINE.spare_ram,
        MACHINE.identity + 0xff_0000,
        MACHINE.dma + 0x1_0000,
        MACHINE.ram.end - 0x1000,
    ] {
        let project = Project::with_sensor();
        project.deploy(&holding(address, ""), "");
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn whoever_holds_any_device_that_may_do_dma_must_be_trusted_in_c() {
    let project = Project::with_sensor();
    for address in MACHINE.other_dma {
        let cause = "meter can reach all RAM by DMA, through held";
        project.refuses(&holding(address, ""), "drivers = ['meter']", &[cause]);
    }
    project.integrate(&holding(MACHINE.harmless, ""), "drivers = ['meter']").unwrap();
}

#[test]
#[ignore = "needs seL4, a C compiler and AArch64"]
fn a_driver_may_share_the_page_of_hydras_network_card_in_c_on_aarch64() {
    let project = Project::with_sensor();
    let system = holding(0xa00_0000, r#"<irq irq="49" id="0" trigger="edge"/>"#);
    let attest = "keeps = ['disk']\ndrivers = ['meter']\ntrusted = ['meter']";
    let said = project.integrate(&system, attest).unwrap();
    assert!(said.contains("also holds HYDRA's nic"), "{said}");
    project.start(Setup::default());
}
