//! Tests each mechanism against AWS-LC.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{self as checker, KeyPair, UnparsedPublicKey, VerificationAlgorithm};
use aws_lc_rs::{agreement, digest, rsa};
use cryptoki::mechanism::MechanismType as Type;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::mechanism::elliptic_curve::{EcKdf, Ecdh1DeriveParams};
use cryptoki::mechanism::rsa::{
    PkcsMgfType as Mask, PkcsOaepParams, PkcsOaepSource, PkcsPssParams,
};
use cryptoki::object::AttributeInfo;
use pkcs1::RsaPrivateKeyRef;
use spki::der::asn1::OctetStringRef;
use spki::der::{AnyRef, Decode};

use crate::rig::*;

const MESSAGE: &[u8] = b"flow=96";

fn eddsa() -> Mechanism<'static> {
    Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure))
}

fn pss(hash_alg: Type, mgf: Mask, salt: u64) -> PkcsPssParams {
    PkcsPssParams { hash_alg, mgf, s_len: salt.into() }
}

/// Checks a signature of `input`, which is [`MESSAGE`] or the digest that the mechanism takes.
fn assert_signs(
    session: &Session,
    (public, private): Pair,
    mechanism: Mechanism,
    input: &[u8],
    as_for: &'static dyn VerificationAlgorithm,
) {
    let mut signature = session.sign(&mechanism, private, input).unwrap();
    let key = bytes(session, public, AttributeType::PublicKeyInfo);
    let verified = UnparsedPublicKey::new(as_for, key).verify(MESSAGE, &signature);
    assert!(verified.is_ok(), "{mechanism:?}");
    session.verify(&mechanism, public, input, &signature).unwrap();
    let result = session.verify(&mechanism, public, input, &signature[1..]);
    assert_fails(result, RvError::SignatureLenRange);
    signature[9] ^= 1;
    assert_fails(session.verify(&mechanism, public, input, &signature), RvError::SignatureInvalid);
}

#[test]
fn rsa_signs_and_decrypts() {
    let rig = Rig::new();
    let session = &rig.user();
    let generate = |public: &[Attribute]| {
        session.generate_key_pair(&Mechanism::RsaPkcsKeyPairGen, public, &[])
    };
    assert_fails(generate(&[Attribute::ModulusBits(1024.into())]), RvError::KeySizeRange);
    assert_fails(generate(&[]), RvError::TemplateIncomplete);
    let bits = Attribute::ModulusBits(2048.into());
    let result = generate(&[bits.clone(), Attribute::PublicExponent(vec![3])]);
    assert_fails(result, RvError::AttributeValueInvalid);
    let pair = generate(&[bits]).unwrap();

    let [short, middle, long] = [
        pss(Type::SHA256, Mask::MGF1_SHA256, 32),
        pss(Type::SHA384, Mask::MGF1_SHA384, 48),
        pss(Type::SHA512, Mask::MGF1_SHA512, 64),
    ];
    for (mechanism, as_for) in [
        (Mechanism::Sha256RsaPkcs, &checker::RSA_PKCS1_2048_8192_SHA256),
        (Mechanism::Sha384RsaPkcs, &checker::RSA_PKCS1_2048_8192_SHA384),
        (Mechanism::Sha512RsaPkcs, &checker::RSA_PKCS1_2048_8192_SHA512),
        (Mechanism::Sha256RsaPkcsPss(short), &checker::RSA_PSS_2048_8192_SHA256),
        (Mechanism::Sha384RsaPkcsPss(middle), &checker::RSA_PSS_2048_8192_SHA384),
        (Mechanism::Sha512RsaPkcsPss(long), &checker::RSA_PSS_2048_8192_SHA512),
    ] {
        assert_signs(session, pair, mechanism, MESSAGE, as_for);
    }
    let hash = digest::digest(&digest::SHA384, MESSAGE);
    let as_for = &checker::RSA_PSS_2048_8192_SHA384;
    assert_signs(session, pair, Mechanism::RsaPkcsPss(middle), hash.as_ref(), as_for);
    let sha1 = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, MESSAGE);
    let info =
        [b"\x30\x21\x30\x09\x06\x05\x2b\x0e\x03\x02\x1a\x05\x00\x04\x14", sha1.as_ref()].concat();
    let as_for = &checker::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY;
    assert_signs(session, pair, Mechanism::RsaPkcs, &info, as_for);

    let (public, private) = pair;
    let wrong_salt = pss(Type::SHA256, Mask::MGF1_SHA256, 20);
    for (mechanism, input, expected) in [
        (Mechanism::RsaPkcs, &[1; 246][..], RvError::DataLenRange),
        (Mechanism::RsaPkcsPss(short), &[1; 48], RvError::DataLenRange),
        (Mechanism::RsaPkcsPss(wrong_salt), &[1; 32], RvError::MechanismParamInvalid),
        (Mechanism::Sha256RsaPkcsPss(middle), MESSAGE, RvError::MechanismParamInvalid),
        (Mechanism::RsaX509, MESSAGE, RvError::MechanismInvalid),
        (Mechanism::Ecdsa, MESSAGE, RvError::KeyTypeInconsistent),
    ] {
        assert_eq!(code(session.sign(&mechanism, private, input)), expected, "{mechanism:?}");
    }

    let oaep = |hash, mask, label| {
        let source = PkcsOaepSource::data_specified(label);
        Mechanism::RsaPkcsOaep(PkcsOaepParams::new(hash, mask, source))
    };
    let [labelled, other] = [b"a", b"b"].map(|label| oaep(Type::SHA256, Mask::MGF1_SHA256, label));
    let info = bytes(session, public, AttributeType::PublicKeyInfo);
    let theirs = rsa::PublicEncryptingKey::from_der(&info).unwrap();
    let mut ciphertext = [0; 256];
    let theirs = rsa::OaepPublicEncryptingKey::new(theirs).unwrap();
    theirs.encrypt(&rsa::OAEP_SHA256_MGF1SHA256, MESSAGE, &mut ciphertext, Some(b"a")).unwrap();
    for ciphertext in [ciphertext.into(), session.encrypt(&labelled, public, MESSAGE).unwrap()] {
        assert_eq!(session.decrypt(&labelled, private, &ciphertext).unwrap(), MESSAGE);
        assert_fails(session.decrypt(&other, private, &ciphertext), RvError::EncryptedDataInvalid);
    }
    assert_fails(session.encrypt(&labelled, public, &[0; 191]), RvError::DataLenRange);
    let result = session.decrypt(&Mechanism::RsaPkcs, private, &ciphertext);
    assert_fails(result, RvError::MechanismInvalid);
    let result = session.decrypt(&oaep(Type::SHA1, Mask::MGF1_SHA1, b"a"), private, &ciphertext);
    assert_fails(result, RvError::MechanismParamInvalid);
}

#[test]
fn the_curves_sign() {
    let rig = Rig::new();
    let session = &rig.user();
    let nist = generate(session, P256, &[]);
    let edwards = generate(session, ED25519, &[]);
    assert_signs(session, nist, Mechanism::EcdsaSha256, MESSAGE, &checker::ECDSA_P256_SHA256_FIXED);
    assert_signs(session, edwards, eddsa(), MESSAGE, &checker::ED25519);
    // A longer digest counts by its first 256 bits.
    let short = digest::digest(&digest::SHA256, MESSAGE);
    let long = digest::digest(&digest::SHA384, MESSAGE);
    let extended = [short.as_ref(), b"more"].concat();
    assert_signs(session, nist, Mechanism::Ecdsa, &extended, &checker::ECDSA_P256_SHA256_FIXED);
    let sign = |mechanism, input| session.sign(&mechanism, nist.1, input).unwrap();
    assert_eq!(sign(Mechanism::EcdsaSha384, MESSAGE), sign(Mechanism::Ecdsa, long.as_ref()));

    let large = vec![1; 1 << 20];
    assert_eq!(sign(Mechanism::EcdsaSha256, &large).len(), 64);
    assert_eq!(session.sign(&eddsa(), edwards.1, &large[..15 << 10]).unwrap().len(), 64);
    assert_fails(session.sign(&eddsa(), edwards.1, &large), RvError::DataLenRange);
    let p384 = [Attribute::EcParams(b"\x06\x05\x2b\x81\x04\x00\x22".into())];
    let result = session.generate_key_pair(&Mechanism::EccKeyPairGen, &p384, &[]);
    assert_fails(result, RvError::CurveNotSupported);
}

#[test]
fn ecdh_agrees_and_refuses_a_point_off_the_curve() {
    let rig = Rig::new();
    let session = &rig.user();
    let (public, private) = generate(session, P256, &[]);
    let theirs = agreement::PrivateKey::generate(&agreement::ECDH_P256).unwrap();
    let ours = bytes(session, public, AttributeType::EcPoint);
    let ours = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, &ours[2..]);
    let expected = agreement::agree(&theirs, ours, (), |secret| Ok(secret.to_vec())).unwrap();
    let derive = |point: &[u8], template: &[Attribute]| {
        let mechanism = Mechanism::Ecdh1Derive(Ecdh1DeriveParams::new(EcKdf::null(), point));
        session.derive_key(&mechanism, private, template)
    };
    let mut point = theirs.compute_public_key().unwrap().as_ref().to_vec();
    for point in [point.clone(), [&[4, 65], &point[..]].concat()] {
        assert_eq!(bytes(session, derive(&point, &[]).unwrap(), AttributeType::Value), expected);
    }
    assert_fails(derive(&point, &[Attribute::Sensitive(true)]), RvError::AttributeValueInvalid);
    point[40] ^= 1;
    assert_fails(derive(&point, &[]), RvError::MechanismParamInvalid);
}

#[test]
fn imported_keys_work_and_no_private_key_can_be_read() {
    let rig = Rig::new();
    let session = &rig.user();
    let create = |class, key_type, more: &[Attribute]| {
        let common = [Attribute::Class(class), Attribute::KeyType(key_type)];
        session.create_object(&[&common, more].concat())
    };
    let theirs = checker::Ed25519KeyPair::from_seed_unchecked(&[5; 32]).unwrap();
    let curve = Attribute::EcParams(b"\x13\x0cedwards25519".into());
    let point = Attribute::EcPoint(theirs.public_key().as_ref().into());
    let public = create(ObjectClass::PUBLIC_KEY, KeyType::EC_EDWARDS, &[curve.clone(), point]);
    let seed = Attribute::Value(vec![5; 32]);
    let edwards = create(ObjectClass::PRIVATE_KEY, KeyType::EC_EDWARDS, &[curve, seed]).unwrap();
    assert_signs(session, (public.unwrap(), edwards), eddsa(), MESSAGE, &checker::ED25519);

    let der = rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap().as_der().unwrap();
    let fields = Vec::<AnyRef>::from_der(der.as_ref()).unwrap();
    let pkcs1 = fields[2].decode_as::<&OctetStringRef>().unwrap();
    let key = RsaPrivateKeyRef::from_der(pkcs1.as_bytes()).unwrap();
    let parts = [
        Attribute::Modulus(key.modulus.as_bytes().into()),
        Attribute::PublicExponent(key.public_exponent.as_bytes().into()),
        Attribute::PrivateExponent(key.private_exponent.as_bytes().into()),
        Attribute::Prime1(key.prime1.as_bytes().into()),
        Attribute::Prime2(key.prime2.as_bytes().into()),
        Attribute::Exponent1(key.exponent1.as_bytes().into()),
        Attribute::Exponent2(key.exponent2.as_bytes().into()),
        Attribute::Coefficient(key.coefficient.as_bytes().into()),
    ];
    let private = create(ObjectClass::PRIVATE_KEY, KeyType::RSA, &parts).unwrap();
    let public = create(ObjectClass::PUBLIC_KEY, KeyType::RSA, &parts[..2]).unwrap();
    let as_for = &checker::RSA_PKCS1_2048_8192_SHA256;
    assert_signs(session, (public, private), Mechanism::Sha256RsaPkcs, MESSAGE, as_for);
    let result = create(ObjectClass::PRIVATE_KEY, KeyType::RSA, &parts[..3]);
    assert_fails(result, RvError::TemplateIncomplete);
    let zero = [Attribute::EcParams(P256.into()), Attribute::Value(vec![0; 32])];
    let result = create(ObjectClass::PRIVATE_KEY, KeyType::EC, &zero);
    assert_fails(result, RvError::AttributeValueInvalid);

    for (key, secret) in [(edwards, AttributeType::Value), (private, AttributeType::Prime1)] {
        let info = session.get_attribute_info(key, &[secret]).unwrap();
        assert!(matches!(info[..], [AttributeInfo::Sensitive]));
        let local = session.get_attributes(key, &[AttributeType::Local]).unwrap();
        assert_eq!(local, [Attribute::Local(false)]);
    }
    for wish in
        [Attribute::Extractable(true), Attribute::Sensitive(false), Attribute::Private(false)]
    {
        assert_fails(try_generate(session, P256, &[wish]), RvError::AttributeValueInvalid);
    }
}

#[test]
fn the_token_itself_refuses_a_use_that_a_key_was_not_made_for() {
    use hydra_token::messages::{Header, Opcode, Refusal};
    let rig = Rig::new();
    let session = &rig.user();
    let (_, key) = generate(session, P256, &[Attribute::Token(true), Attribute::Derive(true)]);
    let result = session.sign(&Mechanism::EcdsaSha256, key, MESSAGE);
    assert_fails(result, RvError::KeyFunctionNotPermitted);
    let result = session.update_attributes(key, &[Attribute::Sign(true)]);
    assert_fails(result, RvError::AttributeReadOnly);

    // A process that bypasses the module is refused too.
    let ask = |header: Header, input: &[u8]| {
        let header = Header { lengths: [(input.len() as u16).into(), 0.into()], ..header };
        let message = [zerocopy::IntoBytes::as_bytes(&header), input].concat();
        Refusal::check(&rig.device().ask_token(&message).unwrap()).map(Vec::from)
    };
    let login = |role: u32, pin: &str| {
        ask(Header { number: role.into(), ..Header::new(Opcode::Login) }, pin.as_bytes()).unwrap()
    };
    let operation = hydra_vault_client::Operation::Sign as u8;
    for (credential, expected) in [
        (vec![0; 16], Refusal::NotLoggedIn),
        (login(0, OFFICER_PIN), Refusal::NotLoggedIn),
        (login(1, PIN), Refusal::NotPermitted),
    ] {
        let header = Header {
            credential: credential.try_into().unwrap(),
            object: (key.handle() as u32).into(),
            operation,
            ..Header::new(Opcode::Use)
        };
        assert_eq!(ask(header, MESSAGE), Err(expected));
    }
}

#[test]
fn digests_and_random_bytes() {
    let rig = Rig::new();
    let session = rig.session();
    let expected = digest::digest(&digest::SHA512, MESSAGE);
    assert_eq!(session.digest(&Mechanism::Sha512, MESSAGE).unwrap(), expected.as_ref());
    let random = session.generate_random_vec(100_000).unwrap();
    let distinct = std::collections::HashSet::<&[u8]>::from_iter(random.chunks(16));
    assert_eq!(distinct.len(), 100_000 / 16);
    assert_fails(session.seed_random(b"x"), RvError::RandomSeedNotSupported);
    rig.device().vault_hardware().lacks_entropy = true;
    rig.device().reboot();
    assert_fails(session.generate_random_vec(1), RvError::RandomNoRng);
}
