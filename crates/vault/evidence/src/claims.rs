//! The claims of evidence: an Entity Attestation Token (RFC 9711) in `COSE_Sign1`, with ES256.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use coset::cbor::{self, Value};
use coset::{
    CborSerializable, CoseSign1, CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana,
};
use hydra_protocol::{BootId, ReleaseId};
use p256::ecdsa::signature::{Signer, Verifier};
use p256::ecdsa::{Signature, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, IntoBytes};

pub const NONCE_BYTES: RangeInclusive<usize> = 8..=64;

/// The EAT profile, which names this set of claims and its version.
const PROFILE_NAME: &str = "urn:hydra:evidence:1";

// The keys of the claims that IANA has registered.
const NONCE: u16 = 10;
const UEID: u16 = 256;
const UPTIME: u16 = 261;
const PROFILE: u16 = 265;
const BOOT_COUNT: u16 = 267;
const BOOT_SEED: u16 = 268;

/// The first byte of a UEID that is a random number.
const RANDOM_UEID: u8 = 1;

/// What a device says about itself. `docs/guides/evidence.md` describes each claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    pub nonce: Vec<u8>,
    pub uptime_s: u64,
    pub boot_id: BootId,
    pub platform: String,
    pub release: ReleaseId,
    pub measurement: [u8; 32],
    pub written: Vec<u8>,
    pub left_out: Vec<String>,
    pub signer_generated: bool,
    pub store_writes: u64,
    pub boot_key: Option<[u8; 32]>,
    pub key: Option<KeyClaims>,
}

/// What a device says about a key in its vault.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyClaims {
    pub domain: String,
    pub name: String,
    pub public_key: Vec<u8>,
    pub generated: bool,
    pub clean: bool,
}

/// The reason that some bytes are not valid evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimsError {
    /// The bytes are not a `COSE_Sign1`.
    Malformed,
    WrongSignature,
    /// The claims are of another profile, or of a later version.
    OtherProfile,
}

impl Claims {
    /// Signs the claims, and returns the encoded evidence.
    pub fn sign(self, key: &SigningKey) -> Vec<u8> {
        let mut payload = Vec::new();
        cbor::into_writer(&self.into_map(key.verifying_key()), &mut payload)
            .expect("a vector takes any bytes");
        let evidence = CoseSign1Builder::new()
            .protected(HeaderBuilder::new().algorithm(iana::Algorithm::ES256).build())
            .payload(payload)
            .create_signature(&[], |bytes| Signer::<Signature>::sign(key, bytes).to_vec());
        evidence.build().to_tagged_vec().expect("a vector takes any bytes")
    }

    /// Returns the claims of `evidence`, if `key` has signed it.
    pub fn verify(evidence: &[u8], key: &VerifyingKey) -> Result<Self, ClaimsError> {
        let evidence =
            CoseSign1::from_tagged_slice(evidence).or_else(|_| CoseSign1::from_slice(evidence));
        let evidence = evidence.map_err(|_| ClaimsError::Malformed)?;
        let check =
            |signature: &[u8], bytes: &[u8]| key.verify(bytes, &Signature::from_slice(signature)?);
        evidence.verify_signature(&[], check).map_err(|_| ClaimsError::WrongSignature)?;
        let claims = cbor::from_reader(&evidence.payload.unwrap_or_default()[..]).ok();
        claims.as_ref().and_then(Self::from_map).ok_or(ClaimsError::OtherProfile)
    }

    fn into_map(self, signer: &VerifyingKey) -> Value {
        let ueid = [&[RANDOM_UEID], &Sha256::digest(signer.to_sec1_point(false))[..]].concat();
        let mut claims = vec![
            entry(NONCE, self.nonce),
            entry(UEID, ueid),
            entry(UPTIME, self.uptime_s),
            entry(PROFILE, PROFILE_NAME),
            entry(BOOT_COUNT, self.boot_id.count.get()),
            entry(BOOT_SEED, self.boot_id.as_bytes()),
            entry("platform", self.platform),
            entry("release", &self.release[..]),
            entry("measurement", &self.measurement[..]),
            entry("written", Vec::from_iter(self.written.into_iter().map(Value::from))),
            entry("left_out", Vec::from_iter(self.left_out.into_iter().map(Value::from))),
            entry("signer_generated", self.signer_generated),
            entry("store_writes", self.store_writes),
        ];
        claims.extend(self.boot_key.map(|key| entry("boot_key", &key[..])));
        claims.extend(self.key.map(|key| {
            let key = vec![
                entry("domain", key.domain),
                entry("name", key.name),
                entry("public_key", key.public_key),
                entry("generated", key.generated),
                entry("clean", key.clean),
            ];
            entry("key", key)
        }));
        claims.into()
    }

    fn from_map(map: &Value) -> Option<Self> {
        let key = |key: &Value| {
            Some(KeyClaims {
                domain: get(key, "domain")?.as_text()?.into(),
                name: get(key, "name")?.as_text()?.into(),
                public_key: get(key, "public_key")?.as_bytes()?.clone(),
                generated: get(key, "generated")?.as_bool()?,
                clean: get(key, "clean")?.as_bool()?,
            })
        };
        let text = |value: &Value| value.as_text().map(String::from);
        (get(map, PROFILE)?.as_text()? == PROFILE_NAME).then_some(Self {
            nonce: get(map, NONCE)?.as_bytes()?.clone(),
            uptime_s: number(get(map, UPTIME)?)?,
            boot_id: fixed(get(map, BOOT_SEED)?)?,
            platform: text(get(map, "platform")?)?,
            release: fixed(get(map, "release")?)?,
            measurement: fixed(get(map, "measurement")?)?,
            written: get(map, "written")?.as_array()?.iter().map(number).collect::<Option<_>>()?,
            left_out: get(map, "left_out")?.as_array()?.iter().map(text).collect::<Option<_>>()?,
            signer_generated: get(map, "signer_generated")?.as_bool()?,
            store_writes: number(get(map, "store_writes")?)?,
            boot_key: get(map, "boot_key").map_or(Some(None), |key| fixed(key).map(Some))?,
            key: get(map, "key").map_or(Some(None), |claims| key(claims).map(Some))?,
        })
    }
}

fn entry(key: impl Into<Value>, value: impl Into<Value>) -> (Value, Value) {
    (key.into(), value.into())
}

fn get(map: &Value, key: impl Into<Value>) -> Option<&Value> {
    let key = key.into();
    map.as_map()?.iter().find(|(other, _)| *other == key).map(|(_, value)| value)
}

fn number<T: TryFrom<cbor::value::Integer>>(value: &Value) -> Option<T> {
    value.as_integer()?.try_into().ok()
}

fn fixed<T: FromBytes>(value: &Value) -> Option<T> {
    T::read_from_bytes(value.as_bytes()?).ok()
}
