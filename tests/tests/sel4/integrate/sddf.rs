//! HYDRA as a client of a network in sDDF's style. `third_party` has sDDF's own.

use super::*;

const ATTEST: &str = "keeps = ['nic']\ndrivers = ['ethernet']\ntrusted = ['ethernet']";

/// Returns `ethernet.system`, with the address and interrupt of this machine's network card.
fn description() -> String {
    let text = include_str!("ethernet.system").replace(r#"NIC_IRQ="""#, MACHINE.nic_irq);
    text.replace("NIC", &MACHINE.virtio[0].to_string())
}

fn network(flags: &str) -> Project {
    let project = Project::new();
    for role in ["DRIVER", "RECEIVE", "TRANSMIT"] {
        project.compile_as(&source("ethernet.c"), role, &format!("-D{role} {flags}"), GNU_LD);
    }
    project
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn each_device_joins_the_virtualisers_with_its_own_mac_address_in_c() {
    let project = network("");
    let built = fs::read(project.path("RECEIVE.elf")).unwrap();
    let said = project.integrate(&description(), ATTEST).unwrap();
    assert!(said.contains("ethernet: its transmit queues grow from 32 entries to 64"), "{said}");
    assert_eq!(fs::read(project.path("RECEIVE.elf")).unwrap(), built);

    // The virtualiser drops what is not for the address in its settings.
    for (id, more) in [("a", "--ip 10.0.2.15/24"), ("b", "--mac 02:00:00:00:00:0b")] {
        project.provision(id, more);
        let qemu = project.boot(id, Setup::default());
        // Enough frames to use every buffer twice.
        for _ in 0..35 {
            assert_eq!(project.attest(id, &qemu, &["--pd", "virt_rx"])["verdict"], "trusted");
        }
        let settings = project.program("TRANSMIT.elf").symbol("settings").unwrap().clone();
        qemu.flip("virt_tx", settings.end - 100).unwrap();
        let json = project.attest(id, &qemu, &[]);
        assert_eq!(json["differences"][0]["symbols"], json!(["settings"]), "{json}");
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn the_audit_counts_whoever_steers_dma_as_trusted_in_c() {
    let project = network("");
    project.integrate(&description(), ATTEST).unwrap();
    let report = succeeds(&mut project.hydra_image("audit --release v1"));
    let steerers = report.lines().filter(|line| line.contains("steer DMA"));
    let mut steerers =
        Vec::from_iter(steerers.map(|line| Vec::from_iter(line.split_whitespace().take(2))));
    steerers.sort();
    let expected = [["hydra-copier", "yes"], ["virt_rx", "yes"], ["virt_tx", "yes"]];
    assert_eq!(steerers, expected, "{report}");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn settings_of_another_layout_are_refused_by_name_in_c() {
    let unknown = ".net_virt_rx_config of virt_rx is not laid out as in sDDF 0.7";
    network("-DCLIENTS=32").refuses(&description(), ATTEST, &[unknown, "bytes, and not"]);
    let project = network("");
    let moved = description().replace("0x3000_0000", "0x3800_0000");
    project.refuses(&moved, ATTEST, &[unknown, "maps nothing"]);
    project.run(
        r#""$CROSS"objcopy --dump-section .net_virt_rx_config=settings RECEIVE.elf
        tr s x <settings >changed
        "$CROSS"objcopy --update-section .net_virt_rx_config=changed RECEIVE.elf"#,
    );
    project.refuses(&description(), ATTEST, &[unknown, "does not start with sDDF's mark"]);
}

#[test]
#[ignore = "needs seL4, a C compiler, the boards and RISC-V"]
fn boards_without_a_network_driver_of_hydras_join_the_virtualisers_in_c_on_riscv64() {
    let project = network("");
    let system = description().replace(&MACHINE.virtio[0].to_string(), "0x1603_0000");
    let said = project.integrate_for("star64", &system, ATTEST).unwrap();
    assert!(said.contains("hydra-copier"), "{said}");
    succeeds(&mut project.hydra_image("audit --release v1"));
    project.provision("a", "");
}
