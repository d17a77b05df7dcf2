//! Plain attestation: each MAC, each region, ranges, profiles and refusals.

use std::{fs, thread};

use hydra_protocol::{Algorithm, Lock, Refusal, RefusalCause, Request};
use hydra_tests::COUNTING;

use crate::rig::*;

#[test]
#[ignore = "needs seL4"]
fn bench_gives_a_time_for_every_mac_and_lock() {
    let device = Variant::small().boot();
    let mut command = device.qemu.verifier_command("bench");
    command.args(["--json", "--runs", "1", "--timeout", "120", "--disruptive"]);
    let json: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    let rows = json["rows"].as_array().unwrap();
    let timed = rows.iter().filter(|row| row["device_time_ns"].is_u64()).count();
    assert!(rows.len() == 16 && timed == 9 + MACHINE.macs().len(), "{json}");
}

#[test]
#[ignore = "needs seL4"]
fn each_mac_trusts_the_shipped_memory_and_sees_a_changed_byte() {
    let device = boot(&SHORT_OR_SHIPPED);
    let bytes: usize =
        SHORT_OR_SHIPPED.reference().regions().iter().map(|region| region.bytes.len()).sum();
    for mac in MACHINE.macs().into_iter().map(Algorithm::name) {
        let json = device.attest(&["--mac", mac]);
        assert_eq!([&json["verdict"], &json["platform"], &json["mac"]], ["trusted", "sel4", mac]);
        assert_eq!(json["bytes"], bytes);
        assert!(json["device_time_ns"].as_u64().unwrap() > 0);
        assert_eq!(json["crashes"]["count"], 0);
    }
    device.flip(TABLES + 0x54321);
    for mac in MACHINE.macs().into_iter().map(Algorithm::name) {
        assert_eq!(device.verdict(&["--mac", mac]), "compromised", "{mac}");
    }
}

#[test]
#[ignore = "needs seL4"]
fn one_byte_in_any_region_is_seen_and_a_range_without_it_is_trusted() {
    let device = boot(&SHORT_OR_SHIPPED);
    let regions = &SHORT_OR_SHIPPED.reference().regions()[..3];
    for region in regions {
        for byte in [region.start, (region.start + region.end) / 2 + 3, region.end - 1] {
            device.flip(byte);
            assert_eq!(device.verdict(&[]), "compromised", "{byte:#x}");
            for other in regions {
                let expected = if other == region { "compromised" } else { "trusted" };
                let verdict = device.verdict(&["--pd", "workload", "--region", &other.name]);
                assert_eq!(verdict, expected);
            }
            let ranges = [(region.start, byte), (byte, byte + 1), (byte + 1, region.end)];
            for (start, end) in ranges.into_iter().filter(|(start, end)| start < end) {
                let expected = if start == byte { "compromised" } else { "trusted" };
                assert_eq!(device.verdict(&["--range", &format!("{start:x}..{end:#X}")]), expected);
            }
            device.flip(byte);
        }
    }
    assert_eq!(device.verdict(&[]), "trusted");
}

#[test]
#[ignore = "needs seL4"]
fn a_verifier_built_from_the_documents_and_other_ciphers_agrees() {
    let device = boot(&SHORT_OR_SHIPPED);
    let second = device.second_verifier();
    for mac in MACHINE.macs().into_iter().map(Algorithm::name) {
        assert!(second.trusts_all(mac).unwrap(), "{mac}");
        assert!(second.trusts_range(mac, 2, 4001..40_004).unwrap(), "{mac}");
    }
    assert!(second.trusts_shuffled().unwrap() && second.trusts_trees().unwrap());
    device.flip(TABLES + 4001);
    assert!(!second.trusts_shuffled().unwrap() && !second.trusts_trees().unwrap());
    assert_eq!(second.differing_pages(2, 0).unwrap(), [0]);
    let trusts = |mac: &Algorithm| second.trusts_range(mac.name(), 2, 4001..40_004).unwrap();
    assert!(!MACHINE.macs().iter().any(trusts));
}

#[test]
#[ignore = "needs seL4"]
fn a_wrong_key_is_unreachable_with_the_likely_causes() {
    let device = boot(&SHORT_OR_SHIPPED);
    assert_eq!(device.verdict(&[]), "trusted");
    fs::write(device.path("device.key"), "ab".repeat(32)).unwrap();
    let output = device.qemu.attest_command().args(["--timeout", "1"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(3));
    for fragment in ["unreachable", "wrong key", "address", "booting"] {
        assert_contains(&text, fragment);
    }
}

#[test]
#[ignore = "needs seL4"]
fn several_verifiers_work_at_once() {
    let device = boot(&SHORT_OR_SHIPPED);
    let mut commands: Vec<_> = (0..4).map(|_| device.qemu.attest_command()).collect();
    thread::scope(|scope| {
        for command in &mut commands {
            command.args(["--json", "--timeout", "120"]);
            scope.spawn(|| (0..3).for_each(|_| assert_eq!(json_of(command)["verdict"], "trusted")));
        }
    });
}

#[test]
#[ignore = "needs seL4"]
fn an_authentic_request_that_cannot_be_served_is_refused_with_the_cause() {
    let release = Variant::small().with_profile("production").build().unwrap();
    let device = boot(&release);
    let regions = release.reference().regions().len() as u8;
    assert_eq!(device.verdict(&[]), "trusted");
    let json = device.attest(&["--mac", "speck"]);
    assert_eq!(json["verdict"], "inconclusive");
    assert!(json["reason"].as_str().unwrap().contains("does not allow this MAC"));

    for lock in Lock::ALL {
        let allowed = matches!(lock, Lock::CopyLazy | Lock::Detect);
        let reason = device.attest(&["--lock", lock.text()])["reason"].to_string();
        assert_eq!(reason.contains("does not allow this lock"), !allowed, "{lock}: {reason}");
    }
    assert_eq!(device.verdict(&["--incremental"]), "trusted");

    let mut probe = device.probe();
    let mut refusal = |scope: u8, region: u8, selection: [u64; 2]| {
        let change = |r: &mut Request| {
            r.scope = scope;
            r.region = region;
            r.selection = selection.map(Into::into);
        };
        let request = probe.request(config_query(), change).unwrap();
        RefusalCause::from_code(probe.ask::<Refusal>(&request).unwrap().cause).unwrap()
    };
    assert_eq!(refusal(1, 0, [0, 1 << regions]), RefusalCause::UnknownRegion);
    assert_eq!(refusal(2, regions, [CODE, CODE + 1]), RefusalCause::UnknownRegion);
    for range in
        [[CONFIG, CONFIG], [CONFIG + 1, CONFIG], [CONFIG, CONFIG + 4097], [CONFIG, u64::MAX]]
    {
        assert_eq!(refusal(2, 1, range), RefusalCause::BadRange);
    }
}

#[test]
#[ignore = "needs seL4"]
fn the_control_loop_misses_no_tick_during_a_measurement() {
    // The device's clock counts its instructions, so the host's delays are not missed ticks.
    let device = boot_with(&SHIPPED, &Setup::default().with(COUNTING));
    let [ticks_before, ..] = device.telemetry();
    let json = device.attest(&["--mac", "blake2s"]);
    assert_eq!(json["verdict"], "trusted");
    let [ticks, missed, rpm] = device.telemetry();
    assert!(ticks - ticks_before >= json["device_time_ns"].as_u64().unwrap() / 1_000_000);
    assert!(missed == 0 && rpm > 0, "missed {missed} ticks, at {rpm} rpm");
}

#[test]
#[ignore = "needs seL4 and RISC-V"]
fn a_reference_for_another_architecture_is_another_release_on_riscv64() {
    let device = boot(&SHORT_OR_SHIPPED);
    let for_aarch64 = hydra_tests::in_checkout("tests/first-release/release/reference.bin");
    fs::copy(for_aarch64, device.path("reference.bin")).unwrap();
    let json = device.attest(&[]);
    let reason = json["reason"].as_str().unwrap();
    assert!(json["verdict"] == "inconclusive" && reason.contains("another release"), "{json}");
}
