//! The one-time MACs, whose vector loops run only on the device.

use hydra_protocol::Algorithm;
use hydra_tests::COUNTING;

use crate::rig::*;

/// Returns the one-time MACs that the device offers.
fn macs() -> impl Iterator<Item = &'static str> {
    MACHINE.macs_by_speed.iter().filter(|mac| **mac != Algorithm::HmacSha256).map(|mac| mac.name())
}

#[test]
#[ignore = "needs seL4"]
fn they_agree_with_other_implementations_at_every_length_around_each_edge() {
    let device = boot(&SHORT_OR_SHIPPED);
    let second = device.second_verifier();
    // The edges are a block, a stride, a page, the lengths at which Poly1305 starts to take
    // strides, and attest's buffer.
    for edge in [18, 1024, 4096, 16 << 10, (16 << 10) + 512, 384 << 10] {
        for length in edge - 17..=edge + 17 {
            for mac in macs() {
                for start in [0, 4096 - length % 35] {
                    let is_trusted = second.trusts_range(mac, 2, start..start + length).unwrap();
                    assert!(is_trusted, "{mac}, {length} from {start}");
                }
            }
        }
    }
}

#[test]
#[ignore = "needs seL4"]
fn they_work_under_locks_and_in_shuffled_order() {
    let device = boot(&SHORT_OR_SHIPPED);
    for verdict in ["trusted", "compromised"] {
        for (mac, lock) in
            macs().flat_map(|mac| sample_of_locks().iter().map(move |lock| (mac, lock.text())))
        {
            for more in [&["--range", "0x20000003..0x2000fff1"][..], &["--shuffle"]] {
                let arguments = [&["--mac", mac, "--lock", lock], more].concat();
                assert_eq!(device.verdict(&arguments), verdict, "{arguments:?}");
            }
        }
        device.flip(TABLES + 0x8421);
    }
}

#[test]
#[ignore = "needs seL4"]
fn the_watcher_rechecks_a_production_device_with_its_quickest_mac() {
    let release = Variant::small().with_profile("production").build().unwrap();
    assert_eq!(Vec::from_iter(release.reference().macs()), MACHINE.macs_by_speed);
    let device = boot(&release);
    let fleet = device.enrol("pump", device.qemu.address());
    let options = ["--period", "30m", "--timeout", "2m"];
    let watcher = fleet.start_watcher(&options).unwrap();
    fleet.wait_for("pump", "matches").unwrap();
    fleet.run(&["recheck", "pump"]).unwrap();
    device.flip(CODE + 0xff0);
    fleet.run(&["recheck", "pump"]).unwrap_err();
    let status = fleet.wait_for("pump", "changed_memory").unwrap();
    assert_eq!(status["findings"][0]["pages"][0]["start"], CODE);
    assert_eq!(watcher.metric("hydra_quick_pass_seconds_count").unwrap(), 2.0);
}

#[test]
#[ignore = "needs seL4"]
fn an_image_built_without_carry_less_multiplication_does_not_offer_gmac() {
    let release = Variant::small().replace("attest.elf", "attest-plain.elf").build().unwrap();
    let offered = Vec::from_iter(release.reference().macs());
    assert_eq!(offered, [Algorithm::Poly1305, Algorithm::HmacSha256]);
    let device = boot(&release);
    assert_eq!(device.verdict(&["--mac", "poly1305"]), "trusted");
    assert_eq!(device.verdict(&["--mac", "gmac"]), "inconclusive");
    let mut command = device.qemu.verifier_command("bench");
    command.args(["--json", "--runs", "1", "--region", "config"]);
    let bench: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    assert_eq!(bench["rows"][Algorithm::Gmac as usize - 1]["skipped"], "not in its image");
}

#[test]
#[ignore = "needs seL4 and RISC-V"]
fn sha256_is_right_and_quicker_with_each_extension_on_riscv64() {
    let times =
        [("attest", "c"), ("attest-zbb", "zbb"), ("attest-zknh", "zknh")].map(|(name, has)| {
            let variant = Variant::small().replace("attest.elf", &format!("{name}.elf"));
            let setup = Setup::default().with(COUNTING).with(&["-cpu", &format!("rv64,{has}=on")]);
            let device = boot_with(&variant.build().unwrap(), &setup);
            assert_eq!(device.verdict(&["--incremental"]), "trusted");
            let json = device.attest(&["--region", "tables", "--lock", "none"]);
            assert_eq!(json["verdict"], "trusted");
            json["device_time_ns"].as_u64().unwrap()
        });
    // The guest's clock counts instructions, so the host's speed has no part in this.
    assert!(times.is_sorted_by(|slower, quicker| 9 * slower > 10 * quicker), "{times:?}");
}

/// On a core without a carry flag, the compiler may turn a carry into a branch, whose timing would
/// depend on the key.
#[test]
#[ignore = "needs seL4 and RISC-V"]
fn poly1305_has_no_branch_within_its_loops_on_riscv64() {
    let attest = program("attest");
    let is_it = |name: &str| name.contains("Poly1305") && name.ends_with("::absorb");
    let absorb = attest.symbols.iter().find(|symbol| is_it(&symbol.name)).unwrap();
    let regions = SHIPPED.reference().regions();
    let code = regions.iter().find(|region| region.pd == "attest").unwrap();
    let bytes =
        &code.bytes[(absorb.start - code.start) as usize..(absorb.end - code.start) as usize];
    // Expect one branch on alignment, a loop for each case, and maybe a jump out of the first.
    let jumps = (MACHINE.jumps)(absorb.start, bytes);
    assert!((3..=4).contains(&jumps.len()), "{jumps:x?}");
}
