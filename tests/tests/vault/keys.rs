//! Keys, and random bytes.

use std::collections::HashSet;

use hydra_tests::algorithms::Checker;
use hydra_vault_client::{DATA_BYTES, Entry};

use crate::rig::*;

#[test]
fn aws_lc_agrees_with_every_algorithm() {
    let mut device = device();
    for kind in Kind::ALL.iter().filter(|kind| **kind != Kind::Data) {
        Checker(&mut |request| device.ask(*request)).check(*kind).unwrap();
    }
    assert!(device.names().is_empty());
}

#[test]
fn random_bytes_repeat_in_no_request_and_no_boot() {
    let mut device = device();
    let mut seen = HashSet::new();
    for _ in 0..3 {
        let bytes = [(); 2].map(|()| device.ok(Request::random(DATA_BYTES))).concat();
        assert!(bytes.chunks(16).all(|block| seen.insert(block.to_vec())));
        device.reboot();
    }
    assert_eq!(seen.len(), 6 * DATA_BYTES / 16);
    assert_eq!(device.ask(Request::random(DATA_BYTES + 1)), Err(Error::TooLong));
}

#[test]
fn without_entropy_nothing_is_generated_and_old_keys_still_work() {
    let mut device = device();
    device.ok(Request::generate("old", Kind::P256));
    device.vault_hardware().lacks_entropy = true;
    device.reboot();
    for request in [
        Request::random(1),
        Request::generate("new", Kind::Aes128),
        Request::generate("new", Kind::Rsa2048),
    ] {
        assert_eq!(device.ask(request), Err(Error::NoEntropy));
    }
    device.ok(Request::sign("old", b"x"));
}

#[test]
fn a_list_says_where_each_key_came_from() {
    let mut device = device();
    let public = device.ok(Request::generate("a", Kind::P256).with(Flags::CLEAN));
    device.ok(Request::import("b", Kind::P256, &public).with(Flags::VOLATILE));
    device.ok(Request::derive("a", &public, b"", "c", Kind::Aes128));
    let list = device.ok(Request::list());
    let expected = [
        ("a", Kind::P256, Flags::CLEAN | Flags::GENERATED),
        ("b", Kind::P256, Flags::CLEAN | Flags::VOLATILE | Flags::PUBLIC),
        ("c", Kind::Aes128, Flags::CLEAN),
    ];
    let entries = Entry::all(&list).map(|entry| (entry.name, entry.kind, entry.flags));
    assert_eq!(Vec::from_iter(entries), expected);
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_changes_nothing() {
    let mut device = device();
    let long = "n".repeat(33);
    let public = device.ok(Request::generate("key", Kind::Ed25519));
    for (request, error) in [
        (Request::generate("key", Kind::P256), Error::Exists),
        (Request::put("key", b"x"), Error::Exists),
        (Request::generate("", Kind::P256), Error::BadRequest),
        (Request::generate("a b", Kind::P256), Error::BadRequest),
        (Request::generate(&long, Kind::P256), Error::BadRequest),
        (Request::generate("new", Kind::Data), Error::WrongKind),
        (Request::import("new", Kind::P256, &[1; 32]).with(Flags::GENERATED), Error::BadRequest),
        (Request::import("new", Kind::P256, &[0; 32]), Error::BadKey),
        (Request::import("new", Kind::P256, &public), Error::BadKey),
        (Request::import("new", Kind::Aes256, &[1; 16]), Error::BadKey),
        (Request::import("new", Kind::Rsa2048, b"-----BEGIN PRIVATE KEY-----"), Error::BadKey),
        (Request::sign("key", b"x").with(Flags::PSS), Error::WrongKind),
        (Request::sign("Key", b"x"), Error::NotFound),
        (Request::sign("key", &[0; DATA_BYTES]), Error::TooLong),
        (Request::certificate_request("key", "pump-7"), Error::BadRequest),
        (Request::evidence("", b"short"), Error::BadRequest),
    ] {
        assert_eq!(device.ask(request), Err(error), "{request:?}");
    }
    assert_eq!(device.names(), ["key"]);
    assert_eq!(device.ok(Request::public_key("key")), public);
}
