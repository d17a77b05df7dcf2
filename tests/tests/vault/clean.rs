//! Items that demand a clean caller.

use crate::rig::*;

fn write(device: &mut Device) {
    device.write("workload", &[TABLES], 0).unwrap();
}

#[test]
fn a_changed_byte_stops_every_use_and_putting_it_back_does_not_help() {
    let mut device = device();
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
fn a_client_can_be_declared_to_need_it_for_everything() {
    let mut device = device_with(|offer| offer.clients[WORKLOAD].clean = true);
    device.ok(Request::random(1));
    write(&mut device);
    assert_eq!(device.ask(Request::random(1)), Err(Error::Changed));
    assert!(device.ask_vault(OTHER, &Request::random(1)).is_ok());
}
