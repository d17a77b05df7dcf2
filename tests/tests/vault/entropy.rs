//! A board without entropy, whose generator has only the identity and the boot id to go by.

use std::collections::BTreeSet;

use hydra_protocol::DeviceKey;

use crate::rig::*;

fn without_entropy() -> Device {
    let mut device = device();
    device.vault_hardware().lacks_entropy = true;
    device
}

/// Returns the key to which this boot's secrets are encrypted, which the vault's evidence names.
fn boot_key(device: &mut Device) -> Vec<u8> {
    let evidence = device.ok(Request::evidence("", &[1; 8]));
    let at = evidence.windows(8).position(|bytes| bytes == b"boot_key").unwrap();
    evidence[at + 10..][..32].into()
}

#[test]
fn the_key_for_deliveries_follows_neither_from_a_revoked_key_nor_from_the_device_key_alone() {
    let after = |change: fn(&mut Device)| {
        let mut device = without_entropy();
        change(&mut device);
        boot_key(&mut device)
    };
    // Each of these is the second boot of a device with the same first key and the same counter.
    let predicted = after(Device::reboot);
    assert_eq!(after(Device::reboot), predicted);
    assert_ne!(after(|device| device.rekey(DeviceKey::new([8; _]))), predicted);
    let with_seed = |device: &mut Device| {
        device.vault_hardware().seed = [1; _];
        device.reboot();
    };
    assert_ne!(after(with_seed), predicted);
}

#[test]
fn a_restored_counter_repeats_no_nonce() {
    let mut card = without_entropy();
    card.ok(Request::import("key", Kind::Aes256, &[1; 32]));
    let nonce_after_restore = |(message, context, delay_ns): (&[u8], &[u8], u64)| {
        let mut device = card.clone();
        device.reboot();
        device.handle(&[], delay_ns);
        let sealed = device.ok(Request::encrypt("key", message, context));
        assert_eq!(device.ok(Request::decrypt("key", &sealed, context)), message);
        sealed[..12].to_vec()
    };
    // The simulator's clock repeats to the nanosecond, so this shows that the whole boot is repeated.
    assert_eq!(nonce_after_restore((b"a", b"", 0)), nonce_after_restore((b"a", b"", 0)));
    let uses: [(&[u8], &[u8], u64); _] =
        [(b"a", b"", 0), (b"b", b"", 0), (b"", b"a", 0), (b"a", b"c", 0), (b"a", b"", 1 << 30)];
    assert_eq!(BTreeSet::from(uses.map(nonce_after_restore)).len(), uses.len());
}
