//! The boot id never repeats, and a device without one says so.

use std::fs;

use hydra_protocol::Report;

use crate::rig::*;

#[test]
#[ignore = "needs seL4"]
fn a_request_captured_before_a_reboot_is_ignored_after_it() {
    for (counter, rng) in [(true, true), (true, false), (false, true)] {
        let setup = Setup { counter, rng, ..Setup::default() };
        let device = boot_with(&SHORT_OR_SHIPPED, &setup);
        let captured = device.probe().request(config_query(), |_| ()).unwrap();
        assert_eq!(device.probe().ask::<Report>(&captured).unwrap().attestation_number, 1);

        let device = device.power_cycle(&setup);
        let mut probe = device.probe();
        // Wait until the clock has passed the timestamp, so that only the boot id is wrong.
        while probe.greet().unwrap().1.now_ns < captured.timestamp_ns {}
        assert!(probe.replies_to(&captured.sealed().to_datagram()).unwrap().is_empty());

        let json = device.attest(&[]);
        assert_eq!(json["verdict"], "trusted");
        assert_eq!(json["sequence"], 1);
        assert_eq!(json["boot_count"].as_u64(), counter.then_some(2));
    }
}

#[test]
#[ignore = "needs seL4"]
fn a_wiped_counter_starts_a_new_epoch_from_entropy() {
    let wipe = |device: &Booted| fs::write(device.path("counter.img"), [0; 1024]).unwrap();
    let device = boot(&SHORT_OR_SHIPPED);
    let first = device.attest(&[]);
    wipe(&device);
    let device = device.power_cycle(&Setup::default());
    let second = device.attest(&[]);
    assert_eq!([&first["boot_count"], &second["boot_count"]], [1, 1]);
    assert_ne!(first["boot_id"], second["boot_id"]);

    wipe(&device);
    let device = device.power_cycle(&Setup { rng: false, ready: "listening", ..Setup::default() });
    assert_eq!(device.verdict(&[]), "inconclusive");
}

#[test]
#[ignore = "needs seL4"]
fn with_neither_counter_nor_entropy_it_refuses_and_says_why() {
    let ready = "refusing to attest: it has no boot id";
    let setup = Setup { counter: false, rng: false, ready, ..Setup::default() };
    let json = boot_with(&SHORT_OR_SHIPPED, &setup).attest(&[]);
    assert_eq!(json["verdict"], "inconclusive");
    assert!(json["reason"].as_str().unwrap().contains("no boot id"));
}

#[test]
#[ignore = "needs seL4"]
fn no_boot_id_repeats_after_a_power_cut_in_either_write_of_the_counter() {
    let setup = Setup { rng: false, ..Setup::default() };
    let mut device = boot_with(&Variant::small().build().unwrap(), &setup);
    let disk = device.path("counter.img");
    let mut counts = vec![device.attest(&[])["boot_count"].as_u64().unwrap()];
    // Each pair is how many bytes of sectors 0 and 1 a boot wrote. A boot writes sector 1 first.
    for written in [[0, 36], [0, 512], [36, 512], [511, 512], [512, 512]] {
        let mut torn = fs::read(&disk).unwrap();
        device = device.power_cycle(&setup);
        let whole = fs::read(&disk).unwrap();
        for (start, length) in [0, 512].into_iter().zip(written) {
            torn[start..][..length].copy_from_slice(&whole[start..][..length]);
        }
        fs::write(&disk, torn).unwrap();
        device = device.power_cycle(&setup);
        counts.push(device.attest(&[])["boot_count"].as_u64().unwrap());
    }
    // A count that reached one sector whole is skipped, though it was never used.
    assert_eq!(counts, [1, 2, 4, 6, 8, 10]);
}
