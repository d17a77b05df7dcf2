//! AES in GCM, with a nonce that the vault chooses.

use alloc::vec;
use alloc::vec::Vec;

use aes_gcm::KeyInit;
use aes_gcm::aead::array::typenum::Unsigned;
use aes_gcm::aead::consts::U12;
use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::aead::{Aead, AeadInOut, Payload};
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

impl<C: AeadInOut<NonceSize = U12> + Send + Sync> Key for Aes<C> {
    fn is_private(&self) -> bool {
        true
    }

    fn encrypt(&self, msg: &[u8], aad: &[u8], random: &mut Random) -> Bytes {
        let nonce = self.nonce(msg, aad, random);
        let mut sealed = vec![0; nonce.len() + msg.len() + C::TagSize::USIZE];
        let (head, rest) = sealed.split_at_mut(nonce.len());
        let (body, tail) = rest.split_at_mut(msg.len());
        let buffers = InOutBuf::new(msg, body).or(Err(Error::TooLong))?;
        let tag = self.cipher.encrypt_inout_detached(&nonce.into(), aad, buffers);
        head.copy_from_slice(&nonce);
        tail.copy_from_slice(&tag.or(Err(Error::TooLong))?);
        Ok(sealed)
    }

    fn decrypt(&self, ciphertext: &[u8], aad: &[u8], _: &mut Random) -> Bytes {
        let (nonce, msg) = ciphertext.split_first_chunk::<12>().ok_or(Error::BadCiphertext)?;
        self.cipher.decrypt(nonce.into(), Payload { msg, aad }).map_err(|_| Error::BadCiphertext)
    }

    fn material(&self, peer: &[u8]) -> Bytes {
        if peer.is_empty() { Ok(self.key.clone()) } else { Err(Error::WrongKind) }
    }
}
