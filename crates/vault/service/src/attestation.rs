//! Makes the vault's statements for third parties: evidence and certificate requests.

use alloc::string::{String, ToString};

use hydra_evidence::claims::{Claims, KeyClaims, NONCE_BYTES};
use hydra_manifest::vault::Client;
use hydra_vault_client::{Error, Flags};
use x509_cert::der::asn1::BitString;
use x509_cert::der::{self, Decode, Encode};
use x509_cert::request::{CertReq, CertReqInfo};

use crate::baseline::members;
use crate::key_store::KeyStore;
use crate::keys::{Bytes, Key};
use crate::machine::Machine;
use crate::random::Random;

/// The limit on a subject. It is above any real subject's length, and keeps parsing quick.
const SUBJECT_BYTES: usize = 1024;

/// How the memory is measured for evidence.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// All memory is hashed again, at the rate that the profile allows. Only a verifier can ask for
    /// a full pass, because a client could use it to keep attest busy.
    Full,
    /// Only written pages and old digests are hashed again, as in the check of a clean caller.
    Incremental,
}

/// Has attest measure all regions, and signs the result together with any claims about `key`.
pub fn evidence(
    key_store: &mut KeyStore,
    nonce: &[u8],
    key: Option<(&Client, &[u8])>,
    pass: Pass,
    machine: &mut dyn Machine,
) -> Bytes {
    if !NONCE_BYTES.contains(&nonce.len()) {
        return Err(Error::BadRequest);
    }
    let key = key.map(|(client, name)| describe(key_store, client, name)).transpose()?;
    let settings = &key_store.settings;
    let seeds = key_store.seeds()?;
    let is_full = pass == Pass::Full;
    let max_age_s = if is_full { 0 } else { settings.rehash_s.get() };
    let comparison =
        key_store.baseline.compare(settings.regions.get(), max_age_s, is_full, machine)?;
    let claims = Claims {
        nonce: nonce.into(),
        uptime_s: machine.now_ns() / 1_000_000_000,
        boot_id: key_store.boot.id,
        platform: key_store.boot.platform.to_string(),
        release: settings.release,
        // A matching digest covers this device's per-device bytes, which an appraiser does not
        // know. So a match is stated as the measurement that all devices of the release share.
        measurement: comparison.difference.unwrap_or(settings.measurement),
        written: members(comparison.written).collect(),
        left_out: settings.left_out.text().lines().map(String::from).collect(),
        signer_generated: seeds.is_generated != 0,
        store_writes: seeds.writes.get(),
        boot_key: Some(key_store.boot_key.public()),
        key,
    };
    Ok(claims.sign(&key_store.signer()?))
}

fn describe(key_store: &mut KeyStore, client: &Client, name: &[u8]) -> Result<KeyClaims, Error> {
    let item = key_store.find(client, name)?;
    let key = Some(key_store.key(&item)?).filter(|key| key.is_private()).ok_or(Error::WrongKind)?;
    Ok(KeyClaims {
        domain: item.owner.clone(),
        name: item.name.clone(),
        public_key: key.public_key()?,
        generated: item.flags.has(Flags::GENERATED),
        clean: item.flags.has(Flags::CLEAN) || client.is_always_checked != 0,
    })
}

/// Returns a PKCS #10 request in DER. `subject` has the syntax of RFC 4514.
pub fn certificate_request(key: &dyn Key, subject: &[u8], random: &mut Random) -> Bytes {
    let malformed = |_: der::Error| Error::BadRequest;
    let subject = str::from_utf8(subject).ok().filter(|subject| subject.len() <= SUBJECT_BYTES);
    let info = CertReqInfo {
        version: Default::default(),
        public_key: Decode::from_der(&key.public_key()?).map_err(malformed)?,
        subject: subject.ok_or(Error::BadRequest)?.parse().map_err(malformed)?,
        attributes: Default::default(),
    };
    let signature = key.sign(&info.to_der().map_err(malformed)?, Flags::NONE, random)?;
    let signature = BitString::from_bytes(&signature).map_err(malformed)?;
    CertReq { info, algorithm: key.signature_algorithm()?, signature }.to_der().map_err(malformed)
}
