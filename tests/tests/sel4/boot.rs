//! The boot id never repeats, and a device without one says so.

use std::fs;

use hydra_protocol::Report;
use hydra_tests::Setup;

use crate::rig::*;

#[test]
#[ignore = "needs seL4"]
fn a_request_captured_before_a_reboot_is_ignored_after_it() {
    for (counter, rng) in [(true, true), (true, false), (false, true)] {
        let setup = Setup { counter, rng, ..Setup::default() };
        let device = boot_with(provision(&SHIPPED), &setup);
        let captured = device.probe().request(config_query(), |_| ()).unwrap();
        assert_eq!(device.probe().ask::<Report>(&captured).unwrap().sequence, 1);

        let device = device.power_cycle(&setup);
        let mut probe = device.probe();
        // Once the clock has passed its timestamp again, only the boot id stands in its way.
        while probe.greet().unwrap().1.now_ns < captured.timestamp_ns {}
        assert!(probe.replies_to(&captured.sealed().to_datagram()).unwrap().is_empty());

        let json = device.attest(&[]);
        assert_eq!((&json["verdict"], &json["sequence"]), (&"trusted".into(), &1.into()));
        assert_eq!(json["boot_count"].as_u64(), counter.then_some(2));
    }
}

#[test]
#[ignore = "needs seL4"]
fn a_wiped_counter_starts_a_new_epoch_from_entropy() {
    let wipe =
        |device: &Booted| fs::write(device.folder.path().join("counter.img"), [0; 1024]).unwrap();
    let device = boot(&SHIPPED);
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
    let json = boot_with(provision(&SHIPPED), &setup).attest(&[]);
    assert_eq!(json["verdict"], "inconclusive");
    assert!(json["reason"].as_str().unwrap().contains("no boot id"));
}

#[test]
#[ignore = "needs seL4"]
fn no_boot_id_repeats_after_a_power_cut_in_either_write_of_the_counter() {
    let setup = Setup { rng: false, ..Setup::default() };
    let mut device = boot_with(provision(&Variant::small().build().unwrap()), &setup);
    let disk = device.folder.path().join("counter.img");
    let mut counts = vec![device.attest(&[])["boot_count"].as_u64().unwrap()];
    // The bytes of sectors 0 and 1 that a boot got to write. It writes sector 1 first.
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
