//! RSA. Every private operation is blinded, and only OAEP decrypts.

use hydra_crypto::RsaSigner;
use hydra_vault_client::{Error, Flags, Kind};
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey, EncodeRsaPrivateKey};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey};
use rsa::traits::PublicKeyParts;
use rsa::{Oaep, Pkcs1v15Sign, PrivateKey, PublicKey};
use sha2::{Sha256, Sha384, Sha512};
use x509_cert::AlgorithmIdentifier;
use x509_cert::der::Any;
use x509_cert::der::oid::db::rfc5912;

use super::padding::{SHA256_INFO, pkcs1, pss};
use super::{Bytes, Key, Pair, allow, digest};
use crate::random::Random;

/// Returns the size of an RSA kind's modulus, or `None` for any other kind.
pub fn modulus_bits(kind: Kind) -> Option<u32> {
    match kind {
        Kind::Rsa2048 => Some(2048),
        Kind::Rsa3072 => Some(3072),
        Kind::Rsa4096 => Some(4096),
        _ => None,
    }
}

/// Encodes a private key as [`Rsa::parse`] reads it.
pub fn stored_form(key: &PrivateKey) -> Bytes {
    Ok(key.to_pkcs1_der().map_err(|_| Error::BadKey)?.as_bytes().into())
}

pub struct Rsa(Pair<RsaSigner, PublicKey>);

impl Rsa {
    pub fn parse(bits: u32, bytes: &[u8]) -> Option<Self> {
        // A private key takes 4.5 moduli. Validating a far larger input would stall other clients.
        if bytes.len() > 5 * bits as usize / 8 {
            return None;
        }
        let private = PrivateKey::from_pkcs1_der(bytes).ok();
        let private = private.or_else(|| PrivateKey::from_pkcs8_der(bytes).ok());
        let bare = || PublicKey::from_pkcs1_der(bytes).ok();
        let public = || PublicKey::from_public_key_der(bytes).ok().or_else(bare);
        let pair =
            Pair::new(private.map(RsaSigner::new), |signer| signer.key.to_public_key(), public)?;
        (pair.public.n().bit_width() == bits).then_some(Self(pair))
    }
}

/// A signature's padding. Variants without a SHA-256 digest use the input without hashing it.
enum Padding {
    Pkcs1([u8; 32]),
    Pkcs1Only,
    Pss([u8; 32]),
    Pss384,
    Pss512,
}

impl Padding {
    fn of(message: &[u8], flags: Flags) -> Result<Self, Error> {
        if flags == Flags::DIGEST_INFO {
            return Ok(Self::Pkcs1Only);
        }
        allow(flags, Flags::DIGEST | Flags::PSS)?;
        Ok(match (flags.has(Flags::PSS), flags.has(Flags::DIGEST), message.len()) {
            (true, true, 48) => Self::Pss384,
            (true, true, 64) => Self::Pss512,
            (true, ..) => Self::Pss(digest(message, flags)?),
            (false, ..) => Self::Pkcs1(digest(message, flags)?),
        })
    }
}

impl Key for Rsa {
    fn is_private(&self) -> bool {
        self.0.private.is_some()
    }

    fn public_key(&self) -> Bytes {
        self.0.encode()
    }

    fn signature_algorithm(&self) -> Result<AlgorithmIdentifier, Error> {
        let oid = rfc5912::SHA_256_WITH_RSA_ENCRYPTION;
        Ok(AlgorithmIdentifier { oid, parameters: Some(Any::null()) })
    }

    fn sign(&self, message: &[u8], flags: Flags, random: &mut Random) -> Bytes {
        let padding = Padding::of(message, flags)?;
        let signer = self.0.private()?;
        let length = self.0.public.size();
        let padded = match padding {
            Padding::Pkcs1(digest) => pkcs1(&[SHA256_INFO, &digest].concat(), length)?,
            Padding::Pkcs1Only => pkcs1(message, length)?,
            Padding::Pss(digest) => pss::<Sha256>(&digest, length, random),
            Padding::Pss384 => pss::<Sha384>(message, length, random),
            Padding::Pss512 => pss::<Sha512>(message, length, random),
        };
        signer.sign(&padded, random).ok_or(Error::BadKey)
    }

    fn verify(&self, message: &[u8], signature: &[u8], flags: Flags) -> Result<bool, Error> {
        let key = &self.0.public;
        let result = match Padding::of(message, flags)? {
            Padding::Pkcs1(digest) => key.pkcs1v15_verify_prehash::<Sha256>(&digest, signature),
            Padding::Pkcs1Only => key.verify(Pkcs1v15Sign::new_unprefixed(), message, signature),
            Padding::Pss(digest) => key.pss_verify_prehash::<Sha256>(&digest, signature),
            Padding::Pss384 => key.pss_verify_prehash::<Sha384>(message, signature),
            Padding::Pss512 => key.pss_verify_prehash::<Sha512>(message, signature),
        };
        Ok(result.is_ok())
    }

    fn encrypt(&self, plaintext: &[u8], label: &[u8], random: &mut Random) -> Bytes {
        let padding = Oaep::<Sha256>::new_with_label(label);
        self.0.public.encrypt(random, padding, plaintext).map_err(|_| Error::TooLong)
    }

    fn decrypt(&self, ciphertext: &[u8], label: &[u8], random: &mut Random) -> Bytes {
        let padding = Oaep::<Sha256>::new_with_label(label);
        let key = &self.0.private()?.key;
        key.decrypt_blinded(random, padding, ciphertext).map_err(|_| Error::BadCiphertext)
    }
}
