//! The mechanisms that the module offers, and the hashing of their input.

use cryptoki_sys::*;
use sha2::digest::const_oid::AssociatedOid;
use sha2::{Digest, Sha256, Sha384, Sha512};
use spki::der::asn1::OctetStringRef;
use spki::der::{AnyRef, Encode};
use spki::{AlgorithmIdentifierRef, ObjectIdentifier};

use crate::error::Result;

/// What a mechanism does, once any hashing is done.
#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Digest,
    Generate(CK_KEY_TYPE),
    Pkcs1,
    Pss,
    Oaep,
    Ecdsa,
    Ecdh,
    EdDsa,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

/// Each mechanism, with its scheme and the hash that it applies to its input.
pub const MECHANISMS: [(CK_MECHANISM_TYPE, Scheme, Option<Hash>); 21] = [
    (CKM_RSA_PKCS_KEY_PAIR_GEN, Scheme::Generate(CKK_RSA), None),
    (CKM_RSA_PKCS, Scheme::Pkcs1, None),
    (CKM_SHA256_RSA_PKCS, Scheme::Pkcs1, Some(Hash::Sha256)),
    (CKM_SHA384_RSA_PKCS, Scheme::Pkcs1, Some(Hash::Sha384)),
    (CKM_SHA512_RSA_PKCS, Scheme::Pkcs1, Some(Hash::Sha512)),
    (CKM_RSA_PKCS_PSS, Scheme::Pss, None),
    (CKM_SHA256_RSA_PKCS_PSS, Scheme::Pss, Some(Hash::Sha256)),
    (CKM_SHA384_RSA_PKCS_PSS, Scheme::Pss, Some(Hash::Sha384)),
    (CKM_SHA512_RSA_PKCS_PSS, Scheme::Pss, Some(Hash::Sha512)),
    (CKM_RSA_PKCS_OAEP, Scheme::Oaep, None),
    (CKM_EC_KEY_PAIR_GEN, Scheme::Generate(CKK_EC), None),
    (CKM_ECDSA, Scheme::Ecdsa, None),
    (CKM_ECDSA_SHA256, Scheme::Ecdsa, Some(Hash::Sha256)),
    (CKM_ECDSA_SHA384, Scheme::Ecdsa, Some(Hash::Sha384)),
    (CKM_ECDSA_SHA512, Scheme::Ecdsa, Some(Hash::Sha512)),
    (CKM_ECDH1_DERIVE, Scheme::Ecdh, None),
    (CKM_EC_EDWARDS_KEY_PAIR_GEN, Scheme::Generate(CKK_EC_EDWARDS), None),
    (CKM_EDDSA, Scheme::EdDsa, None),
    (CKM_SHA256, Scheme::Digest, Some(Hash::Sha256)),
    (CKM_SHA384, Scheme::Digest, Some(Hash::Sha384)),
    (CKM_SHA512, Scheme::Digest, Some(Hash::Sha512)),
];

/// A mechanism whose parameters have been checked.
pub struct Mechanism {
    pub scheme: Scheme,
    pub hash: Option<Hash>,
    /// For PSS, the length of the digest that its parameters name.
    pub digest_bytes: Option<usize>,
    /// OAEP's label, or the peer's point for ECDH.
    pub parameter: Vec<u8>,
}

impl Mechanism {
    /// Looks up a mechanism. The caller fills in its parameters.
    pub fn named(name: CK_MECHANISM_TYPE) -> Result<Self> {
        let (_, scheme, hash) =
            MECHANISMS.into_iter().find(|(own, ..)| *own == name).ok_or(CKR_MECHANISM_INVALID)?;
        Ok(Self { scheme, hash, digest_bytes: None, parameter: Vec::new() })
    }
}

impl Scheme {
    pub fn key_type(self) -> Option<CK_KEY_TYPE> {
        match self {
            Self::Digest => None,
            Self::Generate(key_type) => Some(key_type),
            Self::Pkcs1 | Self::Pss | Self::Oaep => Some(CKK_RSA),
            Self::Ecdsa | Self::Ecdh => Some(CKK_EC),
            Self::EdDsa => Some(CKK_EC_EDWARDS),
        }
    }

    pub fn info(self) -> CK_MECHANISM_INFO {
        let functions = match self {
            Self::Digest => CKF_DIGEST,
            Self::Generate(_) => CKF_GENERATE_KEY_PAIR,
            Self::Pkcs1 | Self::Pss | Self::Ecdsa | Self::EdDsa => CKF_SIGN | CKF_VERIFY,
            Self::Oaep => CKF_ENCRYPT | CKF_DECRYPT,
            Self::Ecdh => CKF_DERIVE,
        };
        let (least, most, flags) = match self.key_type() {
            None => (0, 0, 0),
            Some(CKK_RSA) => (2048, 4096, CKF_HW),
            Some(CKK_EC) => (256, 256, CKF_HW | CKF_EC_F_P | CKF_EC_OID | CKF_EC_UNCOMPRESS),
            Some(_) => (255, 255, CKF_HW | CKF_EC_F_P | CKF_EC_OID | CKF_EC_CURVENAME),
        };
        CK_MECHANISM_INFO { ulMinKeySize: least, ulMaxKeySize: most, flags: flags | functions }
    }
}

impl Hash {
    /// Returns the hash that PSS's or OAEP's parameters name, if the mask function uses the same.
    pub fn named(hash: CK_MECHANISM_TYPE, mask: CK_RSA_PKCS_MGF_TYPE) -> Option<Self> {
        match (hash, mask) {
            (CKM_SHA256, CKG_MGF1_SHA256) => Some(Self::Sha256),
            (CKM_SHA384, CKG_MGF1_SHA384) => Some(Self::Sha384),
            (CKM_SHA512, CKG_MGF1_SHA512) => Some(Self::Sha512),
            _ => None,
        }
    }

    pub fn bytes(self) -> usize {
        [32, 48, 64][self as usize]
    }

    /// Wraps a digest of this hash in PKCS #1's `DigestInfo`.
    pub fn digest_info(self, digest: &[u8]) -> Result<Vec<u8>> {
        let oid: ObjectIdentifier = [Sha256::OID, Sha384::OID, Sha512::OID][self as usize];
        let algorithm = AlgorithmIdentifierRef { oid, parameters: Some(AnyRef::NULL) };
        let fields = [algorithm.to_der()?, OctetStringRef::new(digest)?.to_der()?].concat();
        Ok(AnyRef::new(spki::der::Tag::Sequence, &fields)?.to_der()?)
    }
}

/// An operation's input so far: hashed as it comes, or kept whole.
#[derive(Clone)]
pub enum Input {
    Whole(Vec<u8>),
    Sha256(Sha256),
    Sha384(Sha384),
    Sha512(Sha512),
}

impl Input {
    pub fn new(hash: Option<Hash>) -> Self {
        match hash {
            None => Self::Whole(Vec::new()),
            Some(Hash::Sha256) => Self::Sha256(Sha256::new()),
            Some(Hash::Sha384) => Self::Sha384(Sha384::new()),
            Some(Hash::Sha512) => Self::Sha512(Sha512::new()),
        }
    }

    pub fn add(&mut self, part: &[u8]) -> Result<()> {
        match self {
            Self::Whole(bytes) if bytes.len() + part.len() > hydra_token::messages::INPUT_BYTES => {
                return Err(CKR_DATA_LEN_RANGE.into());
            }
            Self::Whole(bytes) => bytes.extend(part),
            Self::Sha256(hash) => hash.update(part),
            Self::Sha384(hash) => hash.update(part),
            Self::Sha512(hash) => hash.update(part),
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<u8> {
        match self {
            Self::Whole(bytes) => bytes,
            Self::Sha256(hash) => hash.finalize().to_vec(),
            Self::Sha384(hash) => hash.finalize().to_vec(),
            Self::Sha512(hash) => hash.finalize().to_vec(),
        }
    }
}
