//! What outlasts a boot.

use std::sync::Arc;

use hydra_block::{BlockDevice, SECTOR, Sector};
use hydra_protocol::DeviceKey;
use hydra_recovery::card::AREA;

use crate::rig::*;

/// Something that can happen to the first sector of a copy.
type Damage = fn(&mut Sector);

const IN_CIPHERTEXT: Damage = |sector| sector[40] ^= 1;

/// Kinds of damage after which the sector can still be recognised as the start of a copy.
const FLIPS: [Damage; 6] = [
    IN_CIPHERTEXT,
    |sector| sector[0] ^= 1,
    |sector| sector[11] ^= 2,
    |sector| sector[15] ^= 1,
    |sector| [0, 40].into_iter().for_each(|at| sector[at] = !sector[at]),
    |sector| [0, 1, 2, 3, 4, 5, 6, 7, 40].into_iter().for_each(|at| sector[at] = !sector[at]),
];

/// Kinds of damage that destroy the whole sector.
const LOSSES: [Damage; 3] = [
    |sector| sector.fill(0),
    |sector| sector.fill(0xff),
    |sector| fastrand::Rng::with_seed(1).fill(sector),
];

fn first_sectors(device: &mut Device) -> [Sector; 3] {
    COPIES.map(|copy| device.vault_hardware().card.read(AREA.start + copy).unwrap())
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
    // Each of the three copies has three sectors.
    let cuts = || (0..9).flat_map(|write| [0, 20, 300].map(|bytes| (write, bytes)));
    let firsts = Vec::from_iter(cuts().map(|first| cut(&start, 1, first)));
    firsts.iter().for_each(|(device, _)| cuts().for_each(|second| drop(cut(device, 2, second))));
    assert!(firsts.iter().any(|(_, is_new)| *is_new) && !firsts.iter().all(|(_, is_new)| *is_new));
}

#[test]
fn cuts_of_the_very_first_writes_leave_a_store_that_works() {
    let cuts = || (0..6).flat_map(|write| [0, 20, 100].map(|bytes| (write, bytes)));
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
fn any_two_damaged_copies_are_repaired_and_three_are_never_overwritten() {
    let mut device = device();
    device.ok(Request::put("data", b"kept"));
    let all = || FLIPS.into_iter().chain(LOSSES);
    for (first, second) in all().flat_map(|first| all().map(move |second| (first, second))) {
        for [one, other] in [[0, 1], [1, 2], [2, 0]] {
            edit_copy(&mut device, COPIES[one], first);
            edit_copy(&mut device, COPIES[other], second);
            device.reboot();
            assert_eq!(device.ask(Request::get("data")), Ok(b"kept".into()));
        }
    }
    let spoil_all = |device: &mut Device| {
        COPIES.into_iter().for_each(|copy| edit_copy(device, copy, IN_CIPHERTEXT));
        device.reboot();
    };
    spoil_all(&mut device);
    for request in
        [Request::get("data"), Request::list(), Request::put("new", b"x"), Request::seal(b"x", b"")]
    {
        assert_eq!(device.ask(request), Err(Error::StoreLocked));
    }
    spoil_all(&mut device);
    assert_eq!(device.ok(Request::get("data")), b"kept");
}

#[test]
fn without_a_reserve_two_differently_damaged_copies_never_start_afresh() {
    let mut start = device();
    start.ok(Request::put("data", b"kept"));
    edit_copy(&mut start, COPIES[2], LOSSES[0]);
    let mut results = Vec::new();
    for first in FLIPS {
        for second in FLIPS.into_iter().chain(LOSSES) {
            for [one, other] in [[0, 1], [1, 0]] {
                let mut device = start.clone();
                edit_copy(&mut device, COPIES[one], first);
                edit_copy(&mut device, COPIES[other], second);
                device.reboot();
                let before = first_sectors(&mut device);
                let result = device.ask(Request::get("data"));
                let is_locked = result == Err(Error::StoreLocked);
                assert!(is_locked || result == Ok(b"kept".into()), "{result:?}");
                assert!(!is_locked || first_sectors(&mut device) == before);
                results.push(is_locked);
            }
        }
    }
    // A flip in one copy's ciphertext, together with a flip in the other's label, can be repaired.
    assert_eq!(results[..4], [true, true, false, false]);
}

#[test]
fn a_card_with_other_data_where_the_store_goes_starts_one() {
    for loss in LOSSES {
        let mut device = device();
        COPIES.into_iter().for_each(|copy| edit_copy(&mut device, copy, loss));
        device.ok(Request::put("data", b"x"));
    }
}

#[test]
fn the_card_has_nothing_in_the_clear_and_opens_on_no_other_device() {
    let mut device = device();
    let mut sectors = [[0; SECTOR]; 2];
    device.ok(Request::put("calibration", b"in the clear"));
    let mut card = device.vault_hardware().card.clone();
    card.read_run(AREA.start, &mut sectors).unwrap();
    let text = String::from_utf8_lossy(sectors.as_flattened());
    assert!(text.starts_with("HYDRAVLT"));
    assert!(!["calibration", "clear", "workload"].iter().any(|word| text.contains(word)));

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
    assert_eq!(device.names().len(), 0);
    assert_eq!(device.ok(Request::unseal(&sealed, b"")), b"x");
}
