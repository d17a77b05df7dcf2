//! Signs with P-256. The signatures are those of RFC 6979, and so the same as the `p256` crate's.

use alloc::boxed::Box;

use hydra_mac::Sha256;
use once_cell::race::OnceBox;
use p256::ecdsa::{Signature, SigningKey};
use p256::elliptic_curve::ops::{Invert, Reduce};
use p256::elliptic_curve::{Curve, PrimeField};
use p256::{FieldBytes, NistP256, NonZeroScalar, Scalar, U256};
use rfc6979::KGenerator;

use crate::base_point::Table;

/// Signs a digest. The first signature also computes a table of 52 KiB, which stays on the heap.
pub fn sign_p256(key: &SigningKey, digest: &[u8; 32]) -> Signature {
    static TABLE: OnceBox<Table> = OnceBox::new();
    let table = TABLE.get_or_init(|| Box::new(Table::new()));
    let secret = key.as_nonzero_scalar();
    let order = NistP256::ORDER;
    let mut nonces = KGenerator::<Sha256, U256>::new(&secret.to_repr(), digest, &[], &order);
    let reduce = |bytes: &[u8; 32]| Scalar::reduce(&U256::from_be_slice(bytes));
    loop {
        let mut bytes = FieldBytes::default();
        nonces.fill_next_k(&mut bytes);
        let Some(nonce) = NonZeroScalar::from_repr(bytes).into_option() else { continue };
        let r = reduce(&table.multiply(&nonce));
        let s = *nonce.invert() * (reduce(digest) + r * secret.as_ref());
        if let Ok(signature) = Signature::from_scalars(r, s) {
            return signature;
        }
    }
}

#[cfg(test)]
mod tests {
    use p256::ProjectivePoint;
    use p256::ecdsa::signature::hazmat::PrehashSigner;
    use p256::elliptic_curve::point::AffineCoordinates;

    use super::*;

    #[test]
    fn signatures_are_those_of_the_p256_crate() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..300 {
            let [mut secret, mut digest] = [[0; 32], [[0, 0xff][round % 2]; 32]];
            rng.fill(&mut secret[round % 32..]);
            secret[31] |= 1;
            rng.fill(&mut digest[..round % 33]);
            let key = SigningKey::from_slice(&secret).unwrap();
            let expected: Signature = key.sign_prehash(&digest).unwrap();
            assert_eq!(sign_p256(&key, &digest), expected);
        }
    }

    /// A random nonce almost never has a run of empty digits, or a carry through all of them.
    #[test]
    fn multiples_are_right_around_each_power_of_two_and_the_order() {
        let table = Table::new();
        let powers =
            core::iter::successors(Some(Scalar::from(2_u64)), |power| Some(power.double()));
        for power in powers.take(257) {
            for scalar in [power, power - Scalar::ONE, power + Scalar::ONE, -power] {
                let expected = (ProjectivePoint::GENERATOR * scalar).to_affine().x();
                assert_eq!(table.multiply(&scalar), expected[..]);
            }
        }
    }
}
