//! The vault's random number generator: HMAC_DRBG of NIST SP 800-90A, with SHA-256.

use core::convert::Infallible;

use hydra_crypto::HmacDrbg;
use hydra_vault_client::Error;
use rand_core::{Rng, TryCryptoRng, TryRng, utils};
use zerocopy::IntoBytes;

use crate::machine::Boot;

/// The seed always includes the boot id and the current identity's secrets, so neither an outsider
/// nor the holder of a revoked key can predict it. That is enough for nonces, salts and blinding.
/// Without hardware entropy the identity's holder can, so keys need [`Self::require_entropy`].
pub struct Random {
    drbg: HmacDrbg,
    has_entropy: bool,
    /// A time to mix into the next output.
    time_ns: Option<u64>,
}

impl Random {
    pub fn new(boot: &Boot) -> Self {
        let secret = boot.derive(boot.identity.as_bytes(), &[b"generator"]);
        let seed = [boot.entropy.unwrap_or_default(), secret];
        let drbg = HmacDrbg::new(seed.as_flattened(), boot.id.as_bytes());
        Self { drbg, has_entropy: boot.entropy.is_some(), time_ns: None }
    }

    /// Mixes the time into the next output. Without entropy, a rolled-back boot counter repeats the
    /// seed, and only the time of each request then sets the two boots apart.
    pub fn add_time(&mut self, now_ns: u64) {
        self.time_ns = (!self.has_entropy).then_some(now_ns);
    }

    pub fn require_entropy(&self) -> Result<(), Error> {
        if self.has_entropy { Ok(()) } else { Err(Error::NoEntropy) }
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill_bytes(&mut bytes);
        bytes
    }
}

impl TryRng for Random {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.drbg.generate(bytes, self.time_ns.take().as_slice().as_bytes());
        Ok(())
    }
}

impl TryCryptoRng for Random {}
