//! Tests who sees which PKCS #11 object, and how long each object lasts.

use hydra_vault_client::{Entry, Request};

use crate::rig::*;

const PERSISTENT: Attribute = Attribute::Token(true);
const PRIVATE: Attribute = Attribute::Private(true);

#[test]
fn each_lasts_and_shows_as_its_attributes_say() {
    let mut rig = Rig::new();
    let first = rig.user();
    let second = rig.session();
    for (label, more) in [
        ("public", &[PERSISTENT][..]),
        ("private", &[PERSISTENT, PRIVATE]),
        ("passing", &[]),
        ("hidden", &[PRIVATE]),
    ] {
        first.create_object(&data(label, more)).unwrap();
    }
    assert_eq!(labels(&second), ["hidden", "passing", "private", "public"]);
    // `hydra-tee` runs as another process, so it sees only the two persistent objects.
    assert_eq!(rig.ok("$TEE list").lines().count(), 2);
    first.logout().unwrap();
    assert_eq!(labels(&second), ["passing", "public"]);
    let public = second.find_objects(&[PERSISTENT]).unwrap()[0];
    assert_fails(second.destroy_object(public), RvError::UserNotLoggedIn);
    assert_fails(second.create_object(&data("new", &[PERSISTENT])), RvError::UserNotLoggedIn);

    second.login(UserType::User, Some(&pin(PIN))).unwrap();
    drop(first);
    assert_eq!(labels(&second), ["private", "public"]);
    let reader = rig.module.open_ro_session(rig.slot()).unwrap();
    assert_fails(reader.destroy_object(public), RvError::SessionReadOnly);
    second.update_attributes(public, &[Attribute::Label(b"renamed".into())]).unwrap();
    drop((reader, second));

    rig.stop();
    assert_fails(rig.module.get_token_info(rig.slot()), RvError::TokenNotPresent);
    rig.start();
    assert_eq!(labels(&rig.user()), ["private", "renamed"]);
}

#[test]
fn a_bad_template_gets_the_standards_code_and_leaves_nothing() {
    let rig = Rig::new();
    let session = rig.user();
    for (template, expected) in [
        (vec![], RvError::TemplateIncomplete),
        (vec![Attribute::Class(ObjectClass::CERTIFICATE)], RvError::TemplateIncomplete),
        (vec![Attribute::Class(ObjectClass::HARDWARE_FEATURE)], RvError::AttributeValueInvalid),
        (data("a", &[Attribute::Label(b"b".into())]), RvError::TemplateInconsistent),
        (data("a", &[Attribute::Sign(true)]), RvError::AttributeTypeInvalid),
        (data("a", &[Attribute::Local(true)]), RvError::AttributeReadOnly),
        (data("a", &[Attribute::Value(vec![0; 70_000])]), RvError::DeviceMemory),
    ] {
        assert_eq!(code(session.create_object(&template)), expected, "{expected:?}");
    }
    assert_eq!(labels(&session), [""; 0]);
    let frozen = [Attribute::Modifiable(false), Attribute::Destroyable(false)];
    let fixed = session.create_object(&data("a", &frozen)).unwrap();
    assert_fails(session.destroy_object(fixed), RvError::ActionProhibited);
    let result = session.update_attributes(fixed, &[Attribute::Label(vec![])]);
    assert_fails(result, RvError::ActionProhibited);
}

#[test]
fn a_full_token_keeps_no_half_of_a_pair_and_still_works() {
    let rig = Rig::new();
    let session = rig.user();
    let (public, private) = generate(&session, P256, &[]);
    let fill = Vec::from_iter(std::iter::from_fn(|| session.create_object(&data("", &[])).ok()));
    // The quota is 256 vault items. The token's record of its PINs takes one, and the pair three.
    assert_eq!(fill.len(), 256 - 4);
    // A pair needs an item for each object and one for the key, so two free items are too few.
    for object in &fill[..2] {
        session.destroy_object(*object).unwrap();
        assert_fails(try_generate(&session, P256, &[]), RvError::DeviceMemory);
    }
    (0..2).for_each(|_| _ = session.create_object(&data("", &[])).unwrap());
    session.logout().unwrap();
    session.login(UserType::User, Some(&pin(PIN))).unwrap();
    // The logout destroyed the private session key. The public key remains, and can still be used.
    assert_fails(session.sign(&Mechanism::Ecdsa, private, &[1; 32]), RvError::KeyHandleInvalid);
    let result = session.verify(&Mechanism::Ecdsa, public, &[1; 32], &[1; 64]);
    assert_fails(result, RvError::SignatureInvalid);
}

#[test]
fn a_power_cut_at_any_write_leaves_every_key_usable_and_no_stray_one() {
    let mut rig = Rig::new();
    let mut cuts = 0;
    loop {
        let session = rig.user();
        let writes = rig.device().vault_hardware().card.writes;
        // The power fails after `cuts` more sectors, when 100 bytes of the next have been written.
        rig.device().vault_hardware().card.cut = Some((writes + cuts, 100));
        let made = try_generate(&session, P256, &[PERSISTENT]);
        let done = made.and_then(|(_, private)| session.destroy_object(private));
        drop(session);

        rig.start();
        let session = rig.user();
        let keys = session.find_objects(&[Attribute::Class(ObjectClass::PRIVATE_KEY)]).unwrap();
        let list = rig.device().ask_vault(0, &Request::list()).unwrap();
        let stored_keys = Entry::all(&list).filter(|entry| entry.name.starts_with("key-"));
        assert_eq!(stored_keys.count(), keys.len());
        for key in keys {
            session.sign(&Mechanism::Ecdsa, key, &[1; 32]).unwrap();
            session.destroy_object(key).unwrap();
        }
        if done.is_ok() {
            // A run that ends after only a few cuts would have tested too little.
            break assert!(cuts >= 8);
        }
        cuts += 1;
    }
}
