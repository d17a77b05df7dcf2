//! Tests the PINs and their retry limit.

use crate::rig::*;

fn wrong(session: &Session, times: usize) {
    for _ in 0..times {
        assert_fails(session.login(UserType::User, Some(&pin("0000"))), RvError::PinIncorrect);
    }
}

#[test]
fn a_new_token_opens_no_session_until_it_is_set_up() {
    let rig = Rig::blank();
    assert!(!rig.module.get_token_info(rig.slot()).unwrap().token_initialized());
    assert_fails(rig.module.open_ro_session(rig.slot()), RvError::TokenNotRecognized);
    assert_fails(rig.module.init_token(rig.slot(), &pin("123"), "a"), RvError::PinLenRange);
    rig.module.init_token(rig.slot(), &pin(OFFICER_PIN), "pump 7").unwrap();
    assert_eq!(rig.module.get_token_info(rig.slot()).unwrap().label(), "pump 7");
    let session = rig.session();
    assert_fails(session.login(UserType::User, Some(&pin(PIN))), RvError::UserPinNotInitialized);
    assert_fails(session.init_pin(&pin(PIN)), RvError::UserNotLoggedIn);
}

#[test]
fn ten_wrong_pins_lock_it_through_a_reboot_until_the_officer_sets_another() {
    let rig = Rig::new();
    let info = || rig.module.get_token_info(rig.slot()).unwrap();
    generate(&rig.user(), P256, &[Attribute::Token(true), Attribute::Label(b"key".into())]);
    let session = rig.session();
    assert!(!info().user_pin_count_low());
    wrong(&session, 9);
    assert!(info().user_pin_count_low() && info().user_pin_final_try());
    session.login(UserType::User, Some(&pin(PIN))).unwrap();
    session.logout().unwrap();
    assert!(!info().user_pin_count_low());

    wrong(&session, 5);
    rig.device().reboot();
    wrong(&session, 5);
    rig.device().reboot();
    assert!(info().user_pin_locked());
    assert_fails(session.login(UserType::User, Some(&pin(PIN))), RvError::PinLocked);
    assert_fails(session.set_pin(&pin(PIN), &pin("other")), RvError::PinLocked);

    session.login(UserType::So, Some(&pin(OFFICER_PIN))).unwrap();
    assert_eq!(labels(&session), [""; 0]);
    session.init_pin(&pin("other")).unwrap();
    session.logout().unwrap();
    session.login(UserType::User, Some(&pin("other"))).unwrap();
    assert_eq!(labels(&session), ["key"]);
}

#[test]
fn a_power_cut_at_any_write_gives_no_free_try() {
    let rig = Rig::new();
    let session = rig.session();
    for round in 0.. {
        let mut device = rig.device();
        device.reboot();
        let card = &mut device.vault_hardware().card;
        card.cut = Some((card.writes + round % 4, 100));
        drop(device);
        let code = code(session.login(UserType::User, Some(&pin("0000"))));
        if code == RvError::PinLocked {
            return;
        }
        let is_refused = matches!(code, RvError::PinIncorrect | RvError::DeviceError);
        assert!(is_refused && round < 40, "{code:?}");
    }
}

#[test]
fn a_card_that_cannot_count_a_try_does_not_tell_a_right_pin_from_a_wrong_one() {
    let rig = Rig::new();
    rig.device().reboot();
    rig.module.get_token_info(rig.slot()).unwrap();
    let writes = rig.device().vault_hardware().card.writes;
    // Cut the power of a clone, because the server's clock would reboot the real device.
    let mut device = rig.device().clone();
    device.vault_hardware().card.cut = Some((writes, 0));
    let login = |device: &mut hydra_sim::Device, pin: &[u8]| {
        use hydra_token::messages::{Header, Opcode};
        let lengths = [4.into(), 0.into()];
        let header = Header { number: 1.into(), lengths, ..Header::new(Opcode::Login) };
        device.ask_token(&[zerocopy::IntoBytes::as_bytes(&header), pin].concat()).unwrap()
    };
    let store_failed = [hydra_vault_client::Error::StoreFailed as u8];
    assert_eq!([login(&mut device, b"0000"), login(&mut device, b"1234")], [store_failed; 2]);
}

#[test]
fn right_pins_write_the_card_only_once_in_a_boot() {
    let rig = Rig::new();
    let before = rig.device().vault_hardware().card.writes;
    (0..20).for_each(|_| drop(rig.user()));
    assert_eq!(rig.device().vault_hardware().card.writes, before);
}

#[test]
fn a_new_pin_ends_other_logins() {
    let rig = Rig::new();
    let session = rig.user();
    let (_, key) = generate(&session, P256, &[Attribute::Token(true)]);
    session.set_pin(&pin(PIN), &pin("second")).unwrap();
    session.sign(&Mechanism::EcdsaSha256, key, b"x").unwrap();

    hydra_pkcs11::Token::at(rig.socket.clone()).set_pin(b"second", b"third").unwrap();
    assert_fails(session.sign(&Mechanism::EcdsaSha256, key, b"x"), RvError::UserNotLoggedIn);
    session.login(UserType::User, Some(&pin("third"))).unwrap();
    session.sign(&Mechanism::EcdsaSha256, key, b"x").unwrap();
}

#[test]
fn only_the_officer_starts_it_afresh() {
    let rig = Rig::new();
    generate(&rig.user(), P256, &[Attribute::Token(true)]);
    assert_fails(rig.module.init_token(rig.slot(), &pin("guess"), "new"), RvError::PinIncorrect);
    assert_eq!(labels(&rig.user()).len(), 1);
    rig.module.init_token(rig.slot(), &pin(OFFICER_PIN), "new").unwrap();
    let list = rig.device().ask_vault(0, &hydra_vault_client::Request::list()).unwrap();
    let names = hydra_vault_client::Entry::all(&list).map(|entry| entry.name);
    assert_eq!(Vec::from_iter(names), ["token"]);
}
