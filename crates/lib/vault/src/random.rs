//! HMAC_DRBG of NIST SP 800-90A, with SHA-256.

use core::convert::Infallible;

use hydra_vault_client::Error;
use nist_drbg_rs::{Drbg, HmacSha256Drbg, Policy};
use rand_core::{Rng, TryCryptoRng, TryRng, utils};
use zerocopy::IntoBytes;

use crate::machine::Boot;

/// The generator.
///
/// Its seed always has a secret of the device and the boot id in it, so it never repeats and no
/// outsider can predict it. That will do for nonces, salts and blinding. But whoever has the first
/// device key could, unless the hardware has added to it, and so keys need [`Self::demand_entropy`].
pub struct Random {
    drbg: HmacSha256Drbg,
    has_entropy: bool,
}

impl Random {
    pub fn new(boot: &Boot) -> Self {
        let seed = [boot.entropy.unwrap_or_default(), boot.derive(&[], &[b"generator"])];
        // The standard allows 2⁴⁸ requests for one seed.
        let policy = Policy::default().with_reseed_limit(u64::MAX);
        let drbg = HmacSha256Drbg::new(seed.as_flattened(), boot.id.as_bytes(), &[], policy);
        Self { drbg: drbg.expect("the seed is long enough"), has_entropy: boot.entropy.is_some() }
    }

    pub fn demand_entropy(&self) -> Result<(), Error> {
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
        self.drbg.generate(bytes).expect("no request is for over 64 KiB");
        Ok(())
    }
}

impl TryCryptoRng for Random {}
