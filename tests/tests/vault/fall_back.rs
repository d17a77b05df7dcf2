//! Tests the store as other releases read and write it, since a trial can change the store and then
//! fall back.
//!
//! This file has its own reader and writer for version 1 of the format. They do what release 0.1.1
//! does, and must not follow later changes to the vault.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use hmac_sha256::HKDF;
use hydra_block::{BlockDevice, SECTOR};
use hydra_protocol::{DeviceKey, Keys};
use hydra_recovery::card::AREA;

use crate::rig::*;

const LABEL: &[u8] = b"HYDRAVLT\0\0\0\x01";
const HEADER_BYTES: usize = 28;
const SEEDS_BYTES: usize = 73;

/// An item's kind, its flags, and its owner, name and bytes.
type Item = (u8, u8, [Vec<u8>; 3]);

fn cipher() -> LessSafeKey {
    let root = Keys::new(&DeviceKey::new([7; _])).vault_root();
    let mut key = [0; 32];
    HKDF::expand(&mut key, HKDF::extract([], *root), "store");
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, &key).unwrap())
}

/// Reads the seeds and the items of one copy.
fn read(device: &mut Device, copy: u64) -> (Vec<u8>, Vec<Item>) {
    let mut sectors = vec![[0; SECTOR]; 896];
    device.vault_hardware().card.read_run(AREA.start + copy, &mut sectors).unwrap();
    let (header, rest) = sectors.as_flattened_mut().split_at_mut(HEADER_BYTES);
    assert!(header.starts_with(LABEL));
    let length = u32::from_le_bytes(header[12..16].try_into().unwrap()) as usize;
    let nonce = Nonce::try_assume_unique_for_key(&header[16..]).unwrap();
    let contents = cipher().open_in_place(nonce, Aad::from(&header), &mut rest[..length]).unwrap();
    let (seeds, mut rest) = contents.split_at(SEEDS_BYTES);
    let mut items = Vec::new();
    while let Some(head) = rest.split_off(..8) {
        let fields = [2, 4, 6].map(|at| {
            let length = u16::from_le_bytes([head[at], head[at + 1]]);
            rest.split_off(..usize::from(length)).unwrap().to_vec()
        });
        items.push((head[0], head[1], fields));
    }
    assert!(rest.is_empty());
    (seeds.to_vec(), items)
}

/// Writes the two main copies, and leaves the reserve as it is.
fn write(device: &mut Device, seeds: &[u8], items: &[Item]) {
    let mut contents = seeds.to_vec();
    for (kind, flags, fields) in items {
        contents.extend([*kind, *flags]);
        contents.extend(fields.iter().flat_map(|field| (field.len() as u16).to_le_bytes()));
        contents.extend(fields.concat());
    }
    let header = [LABEL, &(contents.len() as u32 + 16).to_le_bytes(), &[3; 12]].concat();
    let nonce = Nonce::assume_unique_for_key([3; 12]);
    cipher().seal_in_place_append_tag(nonce, Aad::from(&header), &mut contents).unwrap();
    let mut copy = [header, contents].concat();
    copy.resize(copy.len().next_multiple_of(SECTOR), 0);
    for first in &COPIES[..2] {
        device.vault_hardware().card.write_run(AREA.start + first, copy.as_chunks().0).unwrap();
    }
    device.reboot();
}

fn item(kind: u8, name: &str, bytes: &[u8]) -> Item {
    (kind, 0, [b"workload", name.as_bytes(), bytes].map(Vec::from))
}

#[test]
fn an_earlier_releases_store_opens_and_that_release_opens_all_that_a_trial_makes_of_it() {
    let mut device = device();
    let seeds = [&9_u64.to_le_bytes()[..], &[1], &[5; 64]].concat();
    let old = [item(Kind::Data as u8, "data", b"old"), item(Kind::P256 as u8, "key", &[1; 32])];
    write(&mut device, &seeds, &old);
    assert_eq!(device.ok(Request::get("data")), b"old");
    device.ok(Request::sign("key", b"x"));

    // The kinds of RSA keys differ only in their codes, and the longer ones are slow to make.
    let is_quick = |kind: &&Kind| ![Kind::Data, Kind::Rsa3072, Kind::Rsa4096].contains(kind);
    let kinds = Vec::from_iter(Kind::ALL.iter().filter(is_quick));
    for kind in &kinds {
        device.ok(Request::generate(&kind.to_string(), **kind));
    }
    device.ok(Request::put("data", b"new"));
    for copy in &COPIES[..2] {
        let (new_seeds, items) = read(&mut device, *copy);
        assert_eq!(new_seeds[8..], seeds[8..]);
        assert_eq!(items.len(), old.len() + kinds.len());
        assert!(items.contains(&old[1]) && items.last().unwrap().2[2] == b"new");
        // Release 0.1.1 locks a store that has an item of any other kind.
        assert!(items.iter().all(|(kind, ..)| (1..=11).contains(kind)));
    }
}

#[test]
fn what_a_release_without_a_reserve_has_erased_does_not_come_back_from_it() {
    let mut device = device();
    (0..3).for_each(|_| drop(device.ok(Request::put("data", b"erased"))));
    // An erase of a locked store counts the writes from the start again.
    write(&mut device, &[&1_u64.to_le_bytes()[..], &[1], &[5; 64]].concat(), &[]);
    assert!(device.names().is_empty());
    assert!(read(&mut device, COPIES[2]).1.is_empty());
}

#[test]
fn what_a_later_release_has_stored_is_kept() {
    let mut device = device();
    device.ok(Request::put("data", b"kept"));
    let (seeds, mut items) = read(&mut device, 0);
    let unknown = item(200, "later", &[8; 40]);
    items.insert(0, unknown.clone());
    write(&mut device, &seeds, &items);
    assert_eq!(device.names(), ["data"]);
    device.ok(Request::delete("data"));
    assert_eq!(read(&mut device, 0).1, [unknown]);

    // A later format is not overwritten, though the reserve is whole.
    for copy in &COPIES[..2] {
        edit_copy(&mut device, *copy, |sector| (sector[11], sector[40]) = (2, !sector[40]));
    }
    device.reboot();
    assert_eq!(device.ask(Request::list()), Err(Error::StoreLocked));
}
