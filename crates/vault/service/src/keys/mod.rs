//! Puts every kind of key behind one trait.

mod aes;
mod curves;
mod mldsa;
mod padding;
mod rsa;

pub use self::rsa::{modulus_bits, stored_form};

use alloc::boxed::Box;
use alloc::vec::Vec;

use hydra_vault_client::{Error, Flags, Kind};
use ml_dsa::{MlDsa44, MlDsa65, MlDsa87};
use sha2::{Digest, Sha256};
use x509_cert::AlgorithmIdentifier;
use x509_cert::spki::EncodePublicKey;

use crate::random::Random;

pub type Bytes = Result<Vec<u8>, Error>;

/// A parsed key. An operation that its kind does not support fails with [`Error::WrongKind`].
pub trait Key: Send + Sync {
    /// Returns false if the vault has only the key's public half.
    fn is_private(&self) -> bool;

    /// Returns the public half, as a `SubjectPublicKeyInfo` in DER.
    fn public_key(&self) -> Bytes {
        Err(Error::WrongKind)
    }

    /// Returns X.509's identifier for the signatures that the key makes without flags.
    fn signature_algorithm(&self) -> Result<AlgorithmIdentifier, Error> {
        Err(Error::WrongKind)
    }

    fn sign(&self, _message: &[u8], _flags: Flags, _random: &mut Random) -> Bytes {
        Err(Error::WrongKind)
    }

    fn verify(&self, _message: &[u8], _signature: &[u8], _flags: Flags) -> Result<bool, Error> {
        Err(Error::WrongKind)
    }

    fn encrypt(&self, _plaintext: &[u8], _context: &[u8], _random: &mut Random) -> Bytes {
        Err(Error::WrongKind)
    }

    fn decrypt(&self, _ciphertext: &[u8], _context: &[u8], _random: &mut Random) -> Bytes {
        Err(Error::WrongKind)
    }

    fn agree(&self, _peer: &[u8]) -> Bytes {
        Err(Error::WrongKind)
    }

    /// Returns the secret from which other keys are derived. No request returns an AES key's.
    fn material(&self, peer: &[u8]) -> Bytes {
        self.agree(peer)
    }
}

pub fn parse(kind: Kind, bytes: &[u8]) -> Result<Box<dyn Key>, Error> {
    fn boxed(key: Option<impl Key + 'static>) -> Result<Box<dyn Key>, Error> {
        Ok(Box::new(key.ok_or(Error::BadKey)?))
    }
    match kind {
        Kind::Aes128 => boxed(aes::Aes::<aes_gcm::Aes128Gcm>::parse(bytes)),
        Kind::Aes256 => boxed(aes::Aes::<aes_gcm::Aes256Gcm>::parse(bytes)),
        Kind::P256 => boxed(curves::P256::parse(bytes)),
        Kind::Ed25519 => boxed(curves::Ed25519::parse(bytes)),
        Kind::MlDsa44 => boxed(mldsa::MlDsa::<MlDsa44>::parse(bytes)),
        Kind::MlDsa65 => boxed(mldsa::MlDsa::<MlDsa65>::parse(bytes)),
        Kind::MlDsa87 => boxed(mldsa::MlDsa::<MlDsa87>::parse(bytes)),
        _ => boxed(rsa::Rsa::parse(modulus_bits(kind).ok_or(Error::WrongKind)?, bytes)),
    }
}

/// A public key, and its private half if the vault has that.
struct Pair<Private, Public> {
    private: Option<Private>,
    public: Public,
}

impl<Private, Public: EncodePublicKey> Pair<Private, Public> {
    /// Completes `private` with its public half or, if there is no private key, calls `public`.
    fn new(
        private: Option<Private>,
        half: impl Fn(&Private) -> Public,
        public: impl Fn() -> Option<Public>,
    ) -> Option<Self> {
        Some(Self { public: private.as_ref().map(half).or_else(public)?, private })
    }

    fn private(&self) -> Result<&Private, Error> {
        self.private.as_ref().ok_or(Error::WrongKind)
    }

    fn encode(&self) -> Bytes {
        Ok(self.public.to_public_key_der().map_err(|_| Error::BadKey)?.into_vec())
    }
}

fn allow(flags: Flags, known: Flags) -> Result<(), Error> {
    if known.has(flags) { Ok(()) } else { Err(Error::WrongKind) }
}

fn digest(message: &[u8], flags: Flags) -> Result<[u8; 32], Error> {
    match flags.has(Flags::DIGEST) {
        true => message.try_into().map_err(|_| Error::BadRequest),
        false => Ok(Sha256::digest(message).into()),
    }
}
