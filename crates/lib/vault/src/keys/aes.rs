//! AES in GCM, with a nonce that the vault chooses.

use alloc::vec::Vec;

use aes_gcm::KeyInit;
use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, Payload};
use hydra_vault_client::Error;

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

impl<C: Aead<NonceSize = U12> + Send + Sync> Key for Aes<C> {
    fn is_private(&self) -> bool {
        true
    }

    fn encrypt(&self, msg: &[u8], aad: &[u8], random: &mut Random) -> Bytes {
        let nonce: [u8; 12] = random.bytes();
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
