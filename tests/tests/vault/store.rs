//! What outlasts a boot.

use std::sync::Arc;

use hydra_block::{BlockDevice, SECTOR};
use hydra_protocol::DeviceKey;
use hydra_recovery::card::AREA;

use crate::rig::*;

const SECOND_COPY: u64 = 896;

fn spoil(device: &mut Device, copy: u64) {
    let (card, mut sector) = (&mut device.vault_hardware().card, [[0; SECTOR]]);
    card.read_run(AREA.start + copy, &mut sector).unwrap();
    sector[0][40] ^= 1;
    card.write_run(AREA.start + copy, &sector).unwrap();
}

#[test]
fn items_and_sealed_data_outlast_a_reboot_an_update_and_a_new_device_key() {
    let mut device = device();
    let public = device.ok(Request::generate("key", Kind::P256).with(Flags::CLEAN));
    device.ok(Request::put("data", b"kept"));
    device.ok(Request::put("scratch", b"lost").with(Flags::VOLATILE));
    let sealed = device.ok(Request::seal(b"sealed", b"why").with(Flags::CLEAN));
    let changes: [fn(&mut Device); 4] = [
        Device::reboot,
        |device| device.update(Arc::new(release(1, |_| ())).into()),
        |device| device.rekey(DeviceKey::new([8; _])),
        // A release without the client leaves its items alone.
        |device| {
            device
                .update(Arc::new(release(2, |offer| drop(offer.clients.remove(WORKLOAD)))).into());
            assert!(device.names().is_empty());
            device.ok(Request::put("data", b"another's"));
            device.update(Arc::new(release(3, |_| ())).into());
        },
    ];
    for change in changes {
        change(&mut device);
        assert_eq!(device.names(), ["key", "data"]);
        assert_eq!(device.ok(Request::public_key("key")), public);
        device.ok(Request::sign("key", b"x"));
        assert_eq!(device.ok(Request::get("data")), b"kept");
        assert_eq!(device.ok(Request::unseal(&sealed, b"why")), b"sealed");
    }
    assert_eq!(device.ask(Request::unseal(&sealed, b"other")), Err(Error::BadCiphertext));
}

#[test]
fn two_power_cuts_in_a_row_at_any_writes_leave_the_old_data_or_the_new() {
    let mut start = device();
    start.ok(Request::put("data", &[0; 1200]));
    let cut = |device: &Device, value: u8, (write, bytes): (usize, usize)| {
        let mut device = device.clone();
        device.reboot();
        let old = device.ok(Request::get("data"));
        let card = &mut device.vault_hardware().card;
        card.cut = Some((card.writes + write, bytes));
        let answer = device.ask(Request::put("data", &[value; 1200]));
        assert!(device.vault_hardware().card.is_cut());
        device.reboot();
        let now = device.ok(Request::get("data"));
        assert!(now == [value; 1200] || (now == old && answer.is_err()), "{write}, {bytes}");
        (device, now != old)
    };
    // Each copy has three sectors.
    let cuts = || (0..6).flat_map(|write| [0, 20, 300].map(|bytes| (write, bytes)));
    let firsts = Vec::from_iter(cuts().map(|first| cut(&start, 1, first)));
    firsts.iter().for_each(|(device, _)| cuts().for_each(|second| drop(cut(device, 2, second))));
    assert!(firsts.iter().any(|(_, is_new)| *is_new) && !firsts.iter().all(|(_, is_new)| *is_new));
}

#[test]
fn cuts_of_the_very_first_writes_leave_a_store_that_works() {
    let cuts = || (0..4).flat_map(|write| [0, 20, 100].map(|bytes| (write, bytes)));
    for both in cuts().flat_map(|first| cuts().map(move |second| [first, second])) {
        let mut device = device();
        for (write, bytes) in both {
            let card = &mut device.vault_hardware().card;
            card.cut = Some((card.writes + write, bytes));
            device.step_vault();
            device.vault_hardware().card.cut = None;
            device.reboot();
        }
        assert_eq!(device.ask(Request::put("data", b"x")), Ok(vec![]), "{both:?}");
    }
}

#[test]
fn one_damaged_copy_is_mended_and_two_are_never_overwritten() {
    let mut device = device();
    device.ok(Request::put("data", b"kept"));
    for copy in [0, SECOND_COPY, 0] {
        spoil(&mut device, copy);
        device.reboot();
        assert_eq!(device.ok(Request::get("data")), b"kept");
    }
    let spoil_both = |device: &mut Device| {
        [0, SECOND_COPY].into_iter().for_each(|copy| spoil(device, copy));
        device.reboot();
    };
    spoil_both(&mut device);
    for request in
        [Request::get("data"), Request::list(), Request::put("new", b"x"), Request::seal(b"x", b"")]
    {
        assert_eq!(device.ask(request), Err(Error::StoreLocked));
    }
    spoil_both(&mut device);
    assert_eq!(device.ok(Request::get("data")), b"kept");
}

#[test]
fn the_card_has_nothing_in_the_clear_and_opens_on_no_other_device() {
    let (mut device, mut sectors) = (device(), [[0; SECTOR]; 2]);
    device.ok(Request::put("calibration", b"in the clear"));
    let mut card = device.vault_hardware().card.clone();
    card.read_run(AREA.start, &mut sectors).unwrap();
    let text = String::from_utf8_lossy(sectors.as_flattened());
    assert!(
        text.starts_with("HYDRAVLT")
            && !["calibration", "clear", "workload"].iter().any(|word| text.contains(word))
    );

    let profile = hydra_manifest::Profile::RESEARCH;
    let mut other =
        Device::new(DeviceKey::new([9; _]), Arc::new(release(0, |_| ())), profile, [1; _]);
    other.vault_hardware().card = card;
    assert_eq!(other.ask(Request::get("calibration")), Err(Error::StoreLocked));
}

#[test]
fn without_a_card_only_volatile_items_are_taken() {
    let mut device = device_with(|offer| offer.has_card = false);
    assert_eq!(device.ask(Request::generate("key", Kind::P256)), Err(Error::NoStore));
    device.ok(Request::generate("key", Kind::P256).with(Flags::VOLATILE));
    let sealed = device.ok(Request::seal(b"x", b""));
    device.reboot();
    assert_eq!((device.names().len(), device.ok(Request::unseal(&sealed, b""))), (0, b"x".into()));
}
