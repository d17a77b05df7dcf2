//! The one-time MACs, whose vector loops run only on the device.

use hydra_protocol::Algorithm;
use hydra_tests::second_verifier::SecondVerifier;
use hydra_tests::{COUNTING, Fleet, Setup, Watcher};

use crate::rig::*;

/// Those that the device offers.
fn macs() -> impl Iterator<Item = &'static str> {
    MACHINE.macs_by_speed.iter().filter(|mac| **mac != Algorithm::HmacSha256).map(|mac| mac.name())
}

#[test]
#[ignore = "needs seL4"]
fn they_agree_with_other_implementations_at_every_length_around_each_edge() {
    let device = boot(&SHIPPED);
    let [key, reference] =
        ["device.key", "reference.bin"].map(|name| device.folder.path().join(name));
    let second = SecondVerifier::new(&key, &reference, device.qemu.address()).unwrap();
    // A block, a stride, a page, where Poly1305 starts to take strides, and attest's buffer.
    for edge in [18, 1024, 4096, 16 << 10, (16 << 10) + 512, 384 << 10] {
        for (length, mac) in
            (edge - 17..=edge + 17).flat_map(|length| macs().map(move |mac| (length, mac)))
        {
            for start in [0, 4096 - length % 35] {
                assert!(
                    second.trusts_range(mac, 2, start..start + length).unwrap(),
                    "{mac}, {length} from {start}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs seL4"]
fn they_work_under_locks_and_in_shuffled_order() {
    let device = boot(&SHIPPED);
    for verdict in ["trusted", "compromised"] {
        for (mac, lock) in
            macs().flat_map(|mac| sample_of_locks().iter().map(move |lock| (mac, lock.text())))
        {
            for more in [&["--range", "0x20000003..0x2000fff1"][..], &["--shuffle"]] {
                let arguments = [&["--mac", mac, "--lock", lock], more].concat();
                assert_eq!(device.verdict(&arguments), verdict, "{arguments:?}");
            }
        }
        device.qemu.flip("workload", TABLES + 0x8421).unwrap();
    }
}

#[test]
#[ignore = "needs seL4"]
fn the_watcher_rechecks_a_production_device_with_its_quickest_mac() {
    let release =
        Variant { profile: Some("production".into()), ..Variant::small() }.build().unwrap();
    assert_eq!(Vec::from_iter(release.reference().macs()), MACHINE.macs_by_speed);
    let device = boot(&release);
    let folder = tempfile::tempdir().unwrap();
    let fleet = Fleet::new(folder.path());
    let address = device.qemu.address().to_string();
    let files = device.folder.path().to_str().unwrap();
    fleet.run(&["device", "add", files, "--id", "pump", "--address", &address]).unwrap();
    let options = ["--period", "30m", "--timeout", "2m"];
    let watcher = Watcher::start(&mut fleet.watch_command(&options)).unwrap();
    fleet.wait_for("pump", "matches").unwrap();
    fleet.run(&["recheck", "pump"]).unwrap();
    device.qemu.flip("workload", CODE + 0xff0).unwrap();
    fleet.run(&["recheck", "pump"]).unwrap_err();
    assert_eq!(
        fleet.wait_for("pump", "changed_memory").unwrap()["findings"][0]["pages"][0]["start"],
        CODE
    );
    assert_eq!(watcher.metric("hydra_quick_pass_seconds_count").unwrap(), 2.0);
}

#[test]
#[ignore = "needs seL4"]
fn an_image_built_without_carry_less_multiplication_does_not_offer_gmac() {
    let release = Variant::small().replace("attest.elf", "attest-plain.elf").build().unwrap();
    assert_eq!(
        Vec::from_iter(release.reference().macs()),
        [Algorithm::Poly1305, Algorithm::HmacSha256]
    );
    let device = boot(&release);
    assert_eq!(device.verdict(&["--mac", "poly1305"]), "trusted");
    assert_eq!(device.verdict(&["--mac", "gmac"]), "inconclusive");
    let bench = device
        .qemu
        .verifier_command("bench")
        .args(["--json", "--runs", "1", "--region", "config"])
        .output()
        .unwrap();
    let bench: serde_json::Value = serde_json::from_slice(&bench.stdout).unwrap();
    assert_eq!(bench["rows"][Algorithm::Gmac as usize - 1]["skipped"], "not in its image");
}

#[test]
#[ignore = "needs seL4"]
fn sha256_is_right_and_quicker_with_each_extension_on_riscv64() {
    let times =
        [("attest", "c"), ("attest-zbb", "zbb"), ("attest-zknh", "zknh")].map(|(name, has)| {
            let variant = Variant::small().replace("attest.elf", &format!("{name}.elf"));
            let setup = Setup::default().with(COUNTING).with(&["-cpu", &format!("rv64,{has}=on")]);
            let device = boot_with(provision(&variant.build().unwrap()), &setup);
            assert_eq!(device.verdict(&["--incremental"]), "trusted");
            let json = device.attest(&["--region", "tables", "--lock", "none"]);
            assert_eq!(json["verdict"], "trusted");
            json["device_time_ns"].as_u64().unwrap()
        });
    // The guest's clock counts instructions, so the host's speed has no part in this.
    assert!(times.is_sorted_by(|slower, quicker| 9 * slower > 10 * quicker), "{times:?}");
}

/// The compiler is apt to turn a carry into a branch, on a core without a flag for it.
#[test]
#[ignore = "needs seL4"]
fn poly1305_has_no_branch_within_its_loops_on_riscv64() {
    let attest = program("attest");
    let is_it = |name: &str| name.contains("Poly1305") && name.ends_with("::absorb");
    let absorb = attest.symbols.iter().find(|symbol| is_it(&symbol.name)).unwrap();
    let regions = SHIPPED.reference().regions();
    let code = regions.iter().find(|region| region.pd == "attest").unwrap();
    let bytes =
        &code.bytes[(absorb.start - code.start) as usize..(absorb.end - code.start) as usize];
    // One choice by alignment, a loop for each case, and a jump out of the first.
    let jumps = (MACHINE.jumps)(absorb.start, bytes);
    assert!((3..=4).contains(&jumps.len()), "{jumps:x?}");
}
