//! Times each operation of any PKCS #11 module, from its `Init` call to its result.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::mechanism::elliptic_curve::{EcKdf, Ecdh1DeriveParams};
use cryptoki::mechanism::rsa::{PkcsMgfType, PkcsOaepParams, PkcsOaepSource};
use cryptoki::mechanism::{Mechanism, MechanismType};
use cryptoki::object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::types::AuthPin;

const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const ED25519: &[u8] = b"\x06\x03\x2b\x65\x70";
const MESSAGE: &[u8] = &[7; 32];

/// Prints `name` and the median time of `run`, in microseconds. There are as many runs as fit in a
/// second, but at least 5 and at most 25.
fn report<T, E>(name: &str, mut run: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let start = Instant::now();
    let mut times = Vec::new();
    loop {
        let begun = Instant::now();
        let result = run()?;
        times.push(begun.elapsed());
        if times.len() >= 5 && (start.elapsed() > Duration::from_secs(1) || times.len() == 25) {
            times.sort();
            println!("{name}={}", times[times.len() / 2].as_micros());
            return Ok(result);
        }
    }
}

/// Times a call through the socket, the relay and the link to the PKCS #11 token and back.
pub fn measure_empty_call() -> Result<()> {
    let mut token = hydra_pkcs11::Token::at(hydra_token_socket::DEFAULT_SOCKET.into());
    Ok(report("an empty call", || token.ping())?)
}

fn login(module: &str, pin: &str) -> Result<Session> {
    let module = Pkcs11::new(module)?;
    module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))?;
    let slot = *module.get_slots_with_initialized_token()?.first().context("no token")?;
    let session = module.open_rw_session(slot)?;
    session.login(UserType::User, Some(&AuthPin::new(pin.into())))?;
    Ok(session)
}

fn generate(
    session: &Session,
    mechanism: &Mechanism,
    kind: Attribute,
) -> Result<(ObjectHandle, ObjectHandle)> {
    let public = [kind, Attribute::Verify(true), Attribute::Encrypt(true)];
    let private = [Attribute::Sign(true), Attribute::Decrypt(true), Attribute::Derive(true)];
    Ok(session.generate_key_pair(mechanism, &public, &private)?)
}

/// Keeps the module busy making RSA keys, for a quarter of an hour.
pub fn keep_busy(module: &str, pin: &str) -> Result<()> {
    let session = login(module, pin)?;
    let start = Instant::now();
    println!("busy");
    while start.elapsed() < Duration::from_secs(900) {
        let (public, private) =
            generate(&session, &Mechanism::RsaPkcsKeyPairGen, Attribute::ModulusBits(2048.into()))?;
        [public, private].into_iter().try_for_each(|half| session.destroy_object(half))?;
    }
    Ok(())
}

pub fn measure(module: &str, pin: &str) -> Result<()> {
    let session = &login(module, pin)?;
    report("32 random bytes", || session.generate_random_vec(32))?;
    let data = [
        Attribute::Class(ObjectClass::DATA),
        Attribute::Token(true),
        Attribute::Value(vec![1; 1024]),
    ];
    report("store 1 KiB and destroy it", || session.destroy_object(session.create_object(&data)?))?;

    let pair = |name: &str, making: Mechanism, kind: Attribute, signing: Mechanism| {
        let (public, private) =
            report(&format!("{name}: generate"), || generate(session, &making, kind.clone()))?;
        let signature =
            report(&format!("{name}: sign"), || session.sign(&signing, private, MESSAGE))?;
        report(&format!("{name}: verify"), || {
            session.verify(&signing, public, MESSAGE, &signature)
        })?;
        anyhow::Ok((public, private))
    };
    let curve = Attribute::EcParams(P256.into());
    let (public, private) = pair("P-256", Mechanism::EccKeyPairGen, curve, Mechanism::Ecdsa)?;
    let [Attribute::EcPoint(point)] =
        &session.get_attributes(public, &[AttributeType::EcPoint])?[..]
    else {
        anyhow::bail!("the key has no point");
    };
    let ecdh = Mechanism::Ecdh1Derive(Ecdh1DeriveParams::new(EcKdf::null(), &point[2..]));
    let secret = [
        Attribute::Class(ObjectClass::SECRET_KEY),
        Attribute::KeyType(KeyType::GENERIC_SECRET),
        Attribute::Sensitive(false),
        Attribute::Extractable(true),
        Attribute::ValueLen(32.into()),
    ];
    report("P-256: derive", || {
        session.destroy_object(session.derive_key(&ecdh, private, &secret)?)
    })?;

    let eddsa = Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure));
    pair("Ed25519", Mechanism::EccEdwardsKeyPairGen, Attribute::EcParams(ED25519.into()), eddsa)?;

    let size = Attribute::ModulusBits(2048.into());
    let (public, private) =
        pair("RSA-2048", Mechanism::RsaPkcsKeyPairGen, size, Mechanism::Sha256RsaPkcs)?;
    // SoftHSM has OAEP with SHA-1 only, and HYDRA with SHA-256 only.
    let hashes = [
        (MechanismType::SHA256, PkcsMgfType::MGF1_SHA256),
        (MechanismType::SHA1, PkcsMgfType::MGF1_SHA1),
    ];
    let all = hashes.map(|(hash, mask)| {
        Mechanism::RsaPkcsOaep(PkcsOaepParams::new(hash, mask, PkcsOaepSource::empty()))
    });
    let oaep = all.iter().find(|oaep| session.encrypt(oaep, public, MESSAGE).is_ok());
    let oaep = oaep.context("the module has no OAEP")?;
    let ciphertext = report("RSA-2048: encrypt", || session.encrypt(oaep, public, MESSAGE))?;
    Ok(report("RSA-2048: decrypt", || session.decrypt(oaep, private, &ciphertext)).map(drop)?)
}
