//! Makes an RSA key one candidate at a time, so that other clients are served in between.

use core::num::NonZeroU32;

use crypto_bigint::BoxedUint;
use crypto_primes::hazmat::{SetBits, SmallFactorsSieve, random_odd_integer};
use crypto_primes::{Flavor, is_prime};

use crate::random::Random;

const PUBLIC_EXPONENT: u32 = 65_537;

/// A search for two primes.
pub struct Search {
    bits: NonZeroU32,
    candidates: Option<SmallFactorsSieve<BoxedUint>>,
    first: Option<BoxedUint>,
}

impl Search {
    pub fn new(modulus_bits: u32) -> Self {
        let bits = NonZeroU32::new(modulus_bits / 2).expect("no key is that short");
        Self { bits, candidates: None, first: None }
    }

    /// Tests one more candidate. Returns the key once two primes have been found.
    pub fn step(&mut self, random: &mut Random) -> Option<rsa::PrivateKey> {
        let Some(candidate) = self.candidates.as_mut().and_then(Iterator::next) else {
            // With both top bits set in each prime, their product has its full length.
            let start =
                random_odd_integer::<BoxedUint, _>(random, self.bits, SetBits::TwoMsb).ok()?;
            self.candidates = SmallFactorsSieve::new(start.get(), self.bits, false).ok();
            return None;
        };
        if !is_prime(Flavor::Any, &candidate) {
            return None;
        }
        // Start the next search elsewhere, because a modulus with close primes is easy to factor.
        self.candidates = None;
        let first = self.first.replace(candidate.clone())?;
        rsa::PrivateKey::from_p_q(first, candidate, PUBLIC_EXPONENT.into()).ok()
    }
}
