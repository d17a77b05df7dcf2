//! Items that demand a clean caller.

use std::sync::Arc;

use hydra_files::{Reference, Region, VaultOffer};
use hydra_tests::per_device;

use crate::rig::*;

const CONFIG: u64 = 0x1000_0000;

fn opt_out(offer: &mut VaultOffer) {
    offer.clients[WORKLOAD].clean = false;
}

/// Returns a device whose workload must be clean only for the items that have the flag.
fn opted_out() -> Device {
    device_with(opt_out)
}

fn with_regions(release: &Reference, regions: Vec<Region>) -> Reference {
    Reference::new([(0, "workload".into())].into(), regions)
        .with_coverage(release.coverage().clone())
        .with_vault(release.vault().cloned())
}

fn write(device: &mut Device) {
    device.write("workload", &[TABLES], 0).unwrap();
}

#[test]
fn a_changed_byte_stops_every_use_and_putting_it_back_does_not_help() {
    let mut device = opted_out();
    let public = device.ok(Request::generate("key", Kind::P256).with(Flags::CLEAN));
    device.ok(Request::generate("plain", Kind::P256));
    device.ok(Request::derive("key", &public, b"", "derived", Kind::Aes128));
    device.ok(Request::put("data", b"x").with(Flags::CLEAN));
    let sealed = device.ok(Request::seal(b"x", b"").with(Flags::CLEAN));
    let uses = [
        Request::sign("key", b"x"),
        Request::agree("key", &public),
        Request::derive("key", &public, b"", "new", Kind::Aes128),
        Request::certificate_request("key", "CN=x"),
        Request::encrypt("derived", b"x", b""),
        Request::get("data"),
        Request::put("data", b"y"),
        Request::unseal(&sealed, b""),
        Request::seal(b"x", b"").with(Flags::CLEAN),
        Request::generate("planted", Kind::Aes128).with(Flags::CLEAN),
        Request::delete("key"),
    ];
    for cause in [Error::Changed, Error::Written] {
        write(&mut device);
        uses.iter().for_each(|request| assert_eq!(device.ask(*request), Err(cause), "{request:?}"));
        device.ok(Request::sign("plain", b"x"));
    }
    let mut unflagged = sealed.clone();
    unflagged[1] = 0;
    assert_eq!(device.ask(Request::unseal(&unflagged, b"")), Err(Error::BadCiphertext));
    device.reboot();
    uses.into_iter().for_each(|request| drop(device.ok(request)));
}

#[test]
fn what_tracking_cannot_see_is_found_by_the_next_rehash() {
    let mut device = device();
    device.ok(Request::generate("key", Kind::Ed25519).with(Flags::CLEAN));
    device.flip("workload", TABLES).unwrap();
    device.ok(Request::sign("key", b"x"));
    device.handle(&[], 61_000_000_000);
    assert_eq!(device.ask(Request::sign("key", b"x")), Err(Error::Changed));

    let mut eager = device_with(|offer| offer.rehash_s = 0);
    eager.ok(Request::generate("key", Kind::Ed25519).with(Flags::CLEAN));
    eager.flip("workload", TABLES).unwrap();
    assert_eq!(eager.ask(Request::sign("key", b"x")), Err(Error::Changed));
}

#[test]
fn by_default_every_request_but_for_evidence_needs_a_clean_caller() {
    let mut device = device();
    device.ok(Request::generate("key", Kind::P256));
    write(&mut device);
    for request in [Request::sign("key", b"x"), Request::random(1), Request::delete("key")] {
        assert_eq!(device.ask(request), Err(Error::Changed));
    }
    device.ok(Request::evidence("key", &[1; 8]));
    assert!(device.ask_vault(OTHER, &Request::random(1)).is_ok());
}

#[test]
fn what_was_made_by_default_keeps_its_demand_under_a_release_that_opts_out() {
    let mut device = device();
    device.ok(Request::generate("key", Kind::P256));
    let sealed = device.ok(Request::seal(b"x", b""));
    device.update(Arc::new(release(1, opt_out)).into());
    write(&mut device);
    device.ok(Request::random(1));
    for request in [Request::sign("key", b"x"), Request::unseal(&sealed, b"")] {
        assert_eq!(device.ask(request), Err(Error::Changed));
    }
}

#[test]
fn the_demand_stays_when_an_item_is_put_again() {
    let mut device = opted_out();
    device.ok(Request::put("data", b"first").with(Flags::CLEAN));
    device.ok(Request::put("data", b"second"));
    device.reboot();
    write(&mut device);
    assert_eq!(device.ask(Request::get("data")), Err(Error::Changed));
}

#[test]
fn a_change_that_tracking_missed_stops_keys_until_a_reboot_and_only_its_own_domains() {
    // This must hold even where writes are expected, so the record of writes cannot be the cause.
    for writes_expected in [false, true] {
        let plain = release(0, |offer| offer.rehash_s = 0);
        let mut regions = plain.regions().to_vec();
        regions[2].writes_expected = writes_expected;
        let mut device = boot(with_regions(&plain, regions));
        device.ok(Request::generate("key", Kind::Ed25519));
        for cause in [Error::Changed, Error::Written] {
            device.flip("workload", TABLES).unwrap();
            assert_eq!(device.ask(Request::sign("key", b"x")), Err(cause));
            assert!(device.ask_vault(OTHER, &Request::random(1)).is_ok());
        }
        device.reboot();
        device.ok(Request::sign("key", b"x"));
    }
}

#[test]
fn per_device_bytes_must_stay_as_they_booted_and_self_loaded_ones_need_not() {
    for has_self_loaded in [false, true] {
        let plain = release(0, |_| ());
        let mut regions = plain.regions().to_vec();
        regions[1].per_device.push(per_device("trim", CONFIG + 64, 4, true));
        regions[1]
            .per_device
            .extend(has_self_loaded.then(|| per_device("own", CONFIG + 128, 4, false)));
        regions[1].writes_expected = has_self_loaded;
        let reference = with_regions(&plain, regions);
        let own = reference.parts().map(|part| (part.name.clone(), vec![9; 4])).collect();
        let mut device = boot(reference.personalised(&own).unwrap());
        if has_self_loaded {
            device.write("workload", &[CONFIG + 128], 0).unwrap();
        }
        device.ok(Request::generate("key", Kind::Ed25519));

        // The vault has not measured anything in this boot when the bytes change.
        device.reboot();
        device.write("workload", &[CONFIG + 64], 0).unwrap();
        assert_eq!(device.ask(Request::sign("key", b"x")), Err(Error::Changed));
    }
}

#[test]
fn a_region_that_two_domains_share_counts_for_both() {
    let mut device = device();
    device.write("workload", &[CONFIG], 0).unwrap();
    assert_eq!(device.ask_vault(OTHER, &Request::random(1)), Err(Error::Changed));
}
