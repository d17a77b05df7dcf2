//! Two clients of one vault.

use crate::rig::*;

#[test]
fn a_client_reaches_nothing_of_another() {
    let mut device = device();
    let public = device.ok(Request::generate("key", Kind::P256));
    device.ok(Request::put("data", b"mine"));
    let sealed = device.ok(Request::seal(b"mine", b""));
    let mut other = |request: Request| device.ask_vault(OTHER, &request);
    for request in [
        Request::public_key("key"),
        Request::sign("key", b"x"),
        Request::agree("key", &public),
        Request::evidence("key", &[1; 8]),
        Request::get("data"),
        Request::get("workload/data"),
        Request::delete("data"),
    ] {
        assert_eq!(other(request), Err(Error::NotFound), "{request:?}");
    }
    assert_eq!(other(Request::list()), Ok(vec![]));
    assert_eq!(other(Request::unseal(&sealed, b"")), Err(Error::BadCiphertext));
    other(Request::put("data", b"theirs")).unwrap();
    assert_ne!(other(Request::generate("key", Kind::P256)).unwrap(), public);
    assert_eq!(device.ok(Request::get("data")), b"mine");
}

#[test]
fn one_that_is_at_its_quota_takes_no_room_from_another() {
    let mut device = device_with(|offer| {
        offer.clients[WORKLOAD].items = 2;
        offer.clients[WORKLOAD].bytes = 100;
    });
    device.ok(Request::put("a", &[1; 60]));
    assert_eq!(device.ask(Request::put("b", &[1; 41])), Err(Error::OverQuota));
    assert_eq!(device.ask(Request::generate("b", Kind::Rsa2048)), Err(Error::OverQuota));
    device.ok(Request::put("a", &[1; 100]));
    device.ok(Request::put("b", b""));
    assert_eq!(device.ask(Request::put("c", b"").with(Flags::VOLATILE)), Err(Error::OverQuota));
    device.ask_vault(OTHER, &Request::put("c", &[1; 16_000])).unwrap();
}

#[test]
fn one_that_keeps_writing_the_card_is_slowed_and_the_other_is_not() {
    let mut device = device();
    let writes = (0..2000).take_while(|_| device.ask(Request::put("a", b"x")).is_ok()).count();
    assert_eq!((writes, device.ask(Request::put("a", b"x"))), (1024, Err(Error::TooOften)));
    device.ok(Request::put("b", b"x").with(Flags::VOLATILE));
    device.ask_vault(OTHER, &Request::put("a", b"x")).unwrap();
    device.handle(&[], 2_000_000_000);
    device.ok(Request::put("a", b"x"));
}

#[test]
fn another_is_served_while_an_rsa_key_is_being_made() {
    let mut device = device();
    device.mailbox(WORKLOAD).ask(&Request::generate("key", Kind::Rsa4096)).unwrap();
    assert!(device.step_vault());
    // A key takes at least four steps.
    device.ask_vault(OTHER, &Request::random(1)).unwrap();
    assert_eq!(device.mailbox(WORKLOAD).ask(&Request::list()), Err(Error::Busy));
    while device.step_vault() {}
    assert_eq!(device.names(), ["key"]);
}
