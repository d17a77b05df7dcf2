//! Encrypts a secret by HPKE (RFC 9180) to a key that the vault makes at boot and never stores.

use alloc::vec::Vec;

use hpke::aead::AesGcm256 as Aead;
use hpke::kdf::HkdfSha256 as Kdf;
use hpke::kem::X25519HkdfSha256 as Suite;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use hpke::{single_shot_open, single_shot_seal_with_rng};
use hydra_protocol::BootId;
use rand_core::CryptoRng;
use zerocopy::IntoBytes;

pub const SECRET_BYTES: usize = 8 << 10;

/// The longest envelope: the sender's key, the secret, and a tag.
pub const ENVELOPE_BYTES: usize = 32 + SECRET_BYTES + 16;

/// The boot, domain and name that a secret is for. Its envelope opens for no other.
pub struct Addressee<'a> {
    pub boot_id: BootId,
    pub domain: &'a [u8],
    pub name: &'a [u8],
}

pub struct BootKey(<Suite as Kem>::PrivateKey, [u8; 32]);

impl Addressee<'_> {
    /// Encrypts `secret` to the vault's boot key. Returns `None` if `key` is invalid.
    pub fn seal(&self, key: &[u8; 32], secret: &[u8], rng: &mut impl CryptoRng) -> Option<Vec<u8>> {
        let key = Deserializable::from_bytes(key).ok()?;
        let mode = OpModeS::Base;
        let info = self.info();
        let (sender, sealed) =
            single_shot_seal_with_rng::<Aead, Kdf, Suite>(&mode, &key, &info, secret, &[], rng)
                .ok()?;
        Some([&sender.to_bytes()[..], &sealed].concat())
    }

    /// Decrypts an envelope. Returns `None` if it was changed, or is for another key or addressee.
    pub fn open(&self, BootKey(key, _): &BootKey, envelope: &[u8]) -> Option<Vec<u8>> {
        let (sender, sealed) = envelope.split_at_checked(32)?;
        let sender = Deserializable::from_bytes(sender).ok()?;
        let info = self.info();
        single_shot_open::<Aead, Kdf, Suite>(&OpModeR::Base, key, &sender, &info, sealed, &[]).ok()
    }

    /// Returns HPKE's `info`, which is unambiguous because a secret's name has no slash.
    fn info(&self) -> Vec<u8> {
        [b"HYDRA secret 1", self.boot_id.as_bytes(), self.name, b"/", self.domain].concat()
    }
}

impl BootKey {
    pub fn new(rng: &mut impl CryptoRng) -> Self {
        let (private, public) = Suite::gen_keypair_with_rng(rng);
        Self(private, public.to_bytes().into())
    }

    pub fn public(&self) -> [u8; 32] {
        self.1
    }
}
