//! Linux beside seL4, with Debian's OpenSC and OpenSSL in it.

use hydra_tests::tee::{LINK, MODULE, RunningTee, Tee};

use crate::rig::*;

fn tee() -> Tee {
    Tee::new("build/test".as_ref()).unwrap()
}

/// Asserts that seL4's side is trusted with Linux left out, and returns the boot id.
fn assert_trusted(machine: &RunningTee) -> Value {
    let json = attest(&machine.qemu);
    assert_trusted_without_crashes(&json);
    let linux = json!({"pd": "Linux", "what": "everything"});
    assert!(json["not_measured"].as_array().unwrap().contains(&linux), "{json}");
    assert!(!json["boot_id"].is_null(), "{json}");
    json["boot_id"].clone()
}

/// Asserts that the vault still checks its other client, `signer`, and signs with its key.
fn assert_serves_the_signer(tee: &Tee, machine: &RunningTee) {
    let mut command = machine.qemu.verifier_command("evidence");
    let line = "--timeout 120 --nonce 0011223344556677 --out e --pd signer --key identity --subject CN=a --request r";
    succeeds(command.current_dir(tee.path("")).args(line.split(' ')));
}

fn assert_root_is_shut_out(machine: &mut RunningTee) {
    let vault = machine.qemu.layout().physical("hydra-vault", 0x20_0000).unwrap();
    // OpenSBI, the kernel, the identity, the memory for DMA, the end of seL4's RAM, and what follows the link.
    let memory =
        [0x8000_0000, 0x8020_0000, 0xaf00_0000, 0xc000_0000, 0xffff_f000, LINK + 0x8000, vault];
    // The reset, the clock, both interrupt controllers, four virtio slots, fw_cfg, the flash, PCI and the watchdog.
    let devices = [
        0x10_0000,
        0x10_1000,
        0x200_0000,
        0xc00_2080,
        0x1000_1000,
        0x1000_2000,
        0x1000_7000,
        0x1000_8000,
        0x1010_0010,
        0x2000_0000,
        0x300f_8000,
        0x7e00_0000,
    ];
    let all =
        Vec::from_iter(memory.into_iter().chain(devices).map(|address| format!("{address:#x}")));
    let attempts = "for write in '' '32 0x7777'; do devmem $at $write; echo ended $?; done";
    let script = format!("for at in {}; do {attempts}; done 2>/dev/null", all.join(" "));
    let printed = machine.ok(&script).unwrap();
    assert_eq!(printed.matches("ended 139").count(), 2 * all.len(), "{printed}");
    // As a control, the same command does reach memory that belongs to Linux.
    let own = LINK + 0x7ffc;
    machine.ok(&format!("devmem {own:#x} 32 7 && devmem {own:#x} | grep 0x00000007")).unwrap();
}

#[test]
#[ignore = "needs seL4, Linux and RISC-V"]
fn beside_linux_opensc_and_openssl_use_keys_that_root_cannot_reach_on_riscv64() {
    let tee = tee();
    let mut machine = tee.boot().unwrap();
    machine.ok("hydra-tee init && hydra-tee generate tls").unwrap();
    machine.ok("hydra-tee generate rsa --kind rsa2048").unwrap();
    machine.ok("echo kept | hydra-tee put note").unwrap();
    let test = format!("pkcs11-tool --module {MODULE} --login --pin env:HYDRA_PIN --test");
    let printed = machine.ok(&test).unwrap();
    for line in ["SHA256-RSA-PKCS: OK", "RSA-PKCS-OAEP: ", "all 4 signature functions", "No errors"]
    {
        assert!(printed.contains(line) && !printed.contains("not supported\n    "), "{printed}");
    }
    assert_root_is_shut_out(&mut machine);
    let boot = assert_trusted(&machine);

    // Linux floods the link with junk, and then crashes while the vault is making a key for it.
    machine.type_line(&format!("hydra-guest junk {LINK} 600 &")).unwrap();
    machine.read_until(|line| line.trim() == "flooding").unwrap();
    assert_serves_the_signer(&tee, &machine);
    assert_eq!(assert_trusted(&machine), boot);
    machine.ok("kill $!; wait $!; hydra-tee get note | grep kept").unwrap();
    let is_waiting = format!("[ $(devmem {LINK}) != $(devmem {}) ]", LINK + 8);
    let twice = format!("until {is_waiting} && sleep 0.3 && {is_waiting}; do :; done");
    let crash = format!("{twice}; echo c >/proc/sysrq-trigger");
    machine.type_line(&format!("hydra-tee generate lost --kind rsa3072 & {crash}")).unwrap();
    machine.read_until(|line| line.contains("end Kernel panic")).unwrap();
    assert_serves_the_signer(&tee, &machine);
    assert_eq!(assert_trusted(&machine), boot);

    drop(machine);
    let mut machine = tee.boot().unwrap();
    assert_eq!(machine.ok("hydra-tee get note").unwrap(), "kept\n");
    assert!(machine.ok("tls-example tls").unwrap().contains("TLSv1.3"));
    let appraisal = succeeds(&mut tee.appraisal(&mut machine, "tls").unwrap());
    assert_contains(&appraisal, "its vault made the requested key");
}

#[test]
#[ignore = "needs seL4, Linux, a long run and RISC-V"]
fn beside_linux_each_kind_of_key_slowly_logs_in_and_linux_cannot_reset_sel4_on_riscv64() {
    let tee = tee();
    let mut machine = tee.boot().unwrap();
    machine.ok("hydra-tee init").unwrap();
    for kind in ["p256", "ed25519", "rsa2048"] {
        machine.ok(&format!("hydra-tee generate {kind} --kind {kind}")).unwrap();
        machine.ok(&format!("tls-example {kind}")).unwrap();
    }
    let printed = machine.ok("tls-example rsa2048 -tls1_2 -client_sigalgs RSA+SHA384").unwrap();
    assert_contains(&printed, "TLSv1.2");
    // A relay that is killed in the middle of a call is started again, and finds the link in order.
    machine.ok("hydra-tee generate cut --kind rsa2048 & sleep 1; killall -9 hydra-tee; wait; until hydra-tee list; do sleep 1; done").unwrap();

    let boot = assert_trusted(&machine);
    machine.type_line("reboot -f").unwrap();
    machine.read_until(|line| line.contains("Restarting system")).unwrap();
    assert_eq!(assert_trusted(&machine), boot);
}
