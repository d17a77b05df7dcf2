//! RSA's private operation, by the Chinese remainder theorem, blinded and checked.

use alloc::vec::Vec;

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, ConcatenatingMul, Odd, RandomBits, Resize};
use rand_core::CryptoRng;
use rsa::PrivateKey;
use rsa::hazmat::rsa_decrypt;
use rsa::traits::{PrivateKeyParts, PublicKeyParts};

use crate::montgomery::Modulus;

/// A private key, with what its operation needs computed in advance.
pub struct RsaSigner {
    pub key: PrivateKey,
    /// `None` for a key with more than two primes, or of an unusual length.
    /// The `rsa` crate serves those, at a quarter of the speed.
    primes: Option<[Prime; 2]>,
}

struct Prime {
    parameters: BoxedMontyParams,
    /// One less than the private exponent for this prime.
    exponent: BoxedUint,
}

impl RsaSigner {
    pub fn new(key: PrivateKey) -> Self {
        let bits = key.n().bit_width() / 2;
        let prime = |prime: &BoxedUint, exponent: Option<&BoxedUint>| {
            let modulus = Odd::new(prime.try_resize(bits)?).into_option()?;
            let exponent = exponent?.try_resize(bits)?.wrapping_sub(BoxedUint::one());
            Some(Prime { parameters: BoxedMontyParams::new(modulus), exponent })
        };
        let primes = match (key.primes(), bits) {
            ([p, q], 1024 | 1536 | 2048) => prime(p, key.dp()).zip(prime(q, key.dq())),
            _ => None,
        };
        Self { primes: primes.map(Into::into), key }
    }

    /// Raises a padded message, which is as long as the modulus, to the private exponent. Returns
    /// `None` if the message is not below the modulus, or if the result fails its check.
    pub fn sign(&self, padded: &[u8], random: &mut impl CryptoRng) -> Option<Vec<u8>> {
        let key = &self.key;
        let message = BoxedUint::from_be_slice(padded, key.n_bits_precision()).ok()?;
        let signature = match &self.primes {
            Some(primes) => self.by_remainders(primes, &message, random)?,
            None => rsa_decrypt(Some(random), key, &message).ok()?,
        };
        // A signature that a fault has spoilt modulo one prime would give that prime away.
        let base = BoxedMontyForm::new(signature.clone(), key.n_params());
        if public_power(&base, key.e()).retrieve() != message {
            return None;
        }
        let bytes = signature.to_be_bytes();
        Some(bytes[bytes.len().checked_sub(padded.len())?..].into())
    }

    fn by_remainders(
        &self,
        [p, q]: &[Prime; 2],
        message: &BoxedUint,
        random: &mut impl CryptoRng,
    ) -> Option<BoxedUint> {
        let e = self.key.e();
        let modulo_p = p.root(message, e, random)?;
        let modulo_q = q.root(message, e, random)?.retrieve();
        // This is Garner's formula.
        let inverse = p.reduce(&self.key.qinv()?.retrieve());
        let steps = ((modulo_p - p.reduce(&modulo_q)) * inverse).retrieve();
        let product = steps.concatenating_mul(q.parameters.modulus().as_ref());
        product.wrapping_add(&modulo_q).try_resize(message.bits_precision())
    }
}

impl Prime {
    fn reduce(&self, number: &BoxedUint) -> BoxedMontyForm {
        BoxedMontyForm::new(number.rem(self.parameters.modulus().as_nz_ref()), &self.parameters)
    }

    /// Returns the `e`th root of `message`, and raises only a random number to the secret exponent.
    ///
    /// With a random r, that number is m·rᵉ. Its power of d - 1 is the root divided by m·rᵉ⁻¹, so
    /// the blinding comes off with one multiplication and no inversion.
    fn root(
        &self,
        message: &BoxedUint,
        e: &BoxedUint,
        random: &mut impl CryptoRng,
    ) -> Option<BoxedMontyForm> {
        let r = self.reduce(&BoxedUint::random_bits(random, self.parameters.bits_precision()));
        let e_less_one = e.wrapping_sub(BoxedUint::one());
        let factor = self.reduce(message) * public_power(&r, &e_less_one);
        let blinded = &factor * r;
        let power = match self.parameters.bits_precision() {
            1024 => self.power::<16>(&blinded),
            1536 => self.power::<24>(&blinded),
            _ => self.power::<32>(&blinded),
        };
        Some(power? * factor)
    }

    fn power<const N: usize>(&self, base: &BoxedMontyForm) -> Option<BoxedMontyForm> {
        let words = |number: &BoxedUint| <[u64; N]>::try_from(number.as_words()).ok();
        let one = words(BoxedMontyForm::one(&self.parameters).as_montgomery())?;
        let modulus = Modulus::new(words(self.parameters.modulus())?);
        let power = modulus.power(&words(base.as_montgomery())?, &words(&self.exponent)?, &one);
        Some(BoxedMontyForm::from_montgomery(BoxedUint::from_words(power), &self.parameters))
    }
}

/// Raises to an exponent that is public, and not zero.
fn public_power(base: &BoxedMontyForm, exponent: &BoxedUint) -> BoxedMontyForm {
    (0..exponent.bit_width() - 1).rev().fold(base.clone(), |power, bit| {
        if exponent.bit_vartime(bit) { power.square() * base } else { power.square() }
    })
}

#[cfg(test)]
mod tests {
    use core::convert::Infallible;

    use crypto_primes::{Flavor, random_prime};
    use rand_core::{TryCryptoRng, TryRng, utils};

    use super::*;

    struct Seeded(fastrand::Rng);

    impl TryRng for Seeded {
        type Error = Infallible;

        fn try_next_u32(&mut self) -> Result<u32, Infallible> {
            utils::next_word_via_fill(self)
        }

        fn try_next_u64(&mut self) -> Result<u64, Infallible> {
            utils::next_word_via_fill(self)
        }

        fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
            self.0.fill(bytes);
            Ok(())
        }
    }

    impl TryCryptoRng for Seeded {}

    #[test]
    fn any_key_signs_as_the_rsa_crate_does_and_no_spoilt_signature_gets_out() {
        let random = &mut Seeded(fastrand::Rng::with_seed(1));
        let two: &[u32] = &[1024, 1024];
        for (sizes, e) in [(two, 65_537_u64), (two, 0x7fff_ffff), (&[683, 683, 683], 65_537)] {
            let mut candidate = || {
                let primes = sizes.iter().map(|bits| random_prime(random, Flavor::Any, *bits));
                let key = PrivateKey::from_primes(primes.collect(), e.into()).ok();
                key.filter(|key| key.n().bit_width() == 2048)
            };
            let key = (0..20).find_map(|_| candidate()).unwrap();
            let mut signer = RsaSigner::new(key.clone());
            assert_eq!(signer.primes.is_some(), sizes == two);
            let mut padded = [0; 256];
            for length in [0, 1, 128, 255] {
                random.0.fill(&mut padded[256 - length..]);
                let message = BoxedUint::from_be_slice(&padded, key.n_bits_precision()).unwrap();
                let expected = rsa_decrypt(None::<&mut Seeded>, &key, &message).unwrap();
                let signature = signer.sign(&padded, random).unwrap();
                assert!(expected.to_be_bytes().ends_with(&signature) && signature.len() == 256);
            }
            assert_eq!(signer.sign(&[0xff; 256], random), None);
            if let Some([p, _]) = &mut signer.primes {
                p.exponent.as_mut_words()[3] ^= 1;
                assert_eq!(signer.sign(&padded, random), None);
            }
        }
    }
}
