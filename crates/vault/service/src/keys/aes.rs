//! AES in GCM, with a nonce that the vault chooses.

use alloc::vec::Vec;

use aes_gcm::KeyInit;
use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, Payload};
use hkdf::HkdfExtract;
use hydra_vault_client::Error;
use sha2::Sha256;

use super::{Bytes, Key};
use crate::random::Random;

pub struct Aes<C> {
    cipher: C,
    key: Vec<u8>,
}

impl<C: KeyInit> Aes<C> {
    pub fn parse(key: &[u8]) -> Option<Self> {
        Some(Self { cipher: C::new_from_slice(key).ok()?, key: key.into() })
    }
}

impl<C> Aes<C> {
    /// Returns a random nonce. Without entropy, the key and the message are hashed into it too.
    ///
    /// GCM leaks its authentication key if two messages share a nonce. The HMAC keeps their nonces
    /// apart even if the generator repeats, as it can after the boot counter is rolled back.
    fn nonce(&self, msg: &[u8], aad: &[u8], random: &mut Random) -> [u8; 12] {
        if random.require_entropy().is_ok() {
            return random.bytes();
        }
        let mut hmac = HkdfExtract::<Sha256>::new(Some(&random.bytes::<32>()));
        for part in [&self.key[..], &(aad.len() as u64).to_le_bytes(), aad, msg] {
            hmac.input_ikm(part);
        }
        let (digest, _) = hmac.finalize();
        core::array::from_fn(|index| digest[index])
    }
}

impl<C: Aead<NonceSize = U12> + Send + Sync> Key for Aes<C> {
    fn is_private(&self) -> bool {
        true
    }

    fn encrypt(&self, msg: &[u8], aad: &[u8], random: &mut Random) -> Bytes {
        let nonce = self.nonce(msg, aad, random);
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg, aad });
        Ok([&nonce, &sealed.map_err(|_| Error::TooLong)?[..]].concat())
    }

    fn decrypt(&self, ciphertext: &[u8], aad: &[u8], _: &mut Random) -> Bytes {
        let (nonce, msg) = ciphertext.split_first_chunk::<12>().ok_or(Error::BadCiphertext)?;
        self.cipher.decrypt(nonce.into(), Payload { msg, aad }).map_err(|_| Error::BadCiphertext)
    }

    fn material(&self, peer: &[u8]) -> Bytes {
        if peer.is_empty() { Ok(self.key.clone()) } else { Err(Error::WrongKind) }
    }
}
