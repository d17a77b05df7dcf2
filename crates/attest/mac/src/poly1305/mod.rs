//! Poly1305 (RFC 8439) on 64-bit words. The `poly1305` crate's 26-bit words take far longer.

mod wide;

use wide::Weights;
use zerocopy::FromBytes;
use zeroize::Zeroize;

use crate::blocks::{Block, STRIDE};
use crate::one_time::Polynomial;
use crate::{Key, arch};

/// Whether strides are quicker than single blocks. Tests use strides on any host.
const HAS_VECTORS: bool = cfg!(test) || arch::HAS_VECTORS;

/// The shortest message, in bytes, for which strides repay the work of computing their weights.
const LONG: u64 = 16 << 10;

/// The bits of `r` that may be set.
const CLAMP: u128 = 0x0fff_fffc_0fff_fffc_0fff_fffc_0fff_ffff;

/// Poly1305, whose key is `r` followed by `s`.
pub struct Poly1305 {
    r: u128,
    s: u128,
    sum: Number,
    weights: Option<Weights>,
}

/// `low + top × 2^128`, modulo 2^130 − 5.
#[derive(Clone, Copy, Default)]
struct Number {
    low: u128,
    top: u64,
}

impl zeroize::DefaultIsZeroes for Number {}

impl Number {
    /// Adds word by word, because without a carry flag the carry out of a `u128` becomes a branch.
    fn plus(self, low: u128, top: u64) -> Self {
        let [a0, a1] = split(self.low);
        let [b0, b1] = split(low);
        let (first, carry) = a0.overflowing_add(b0);
        let (second, out) = a1.overflowing_add(b1);
        let (second, out_too) = second.overflowing_add(carry.into());
        Self {
            low: join([first, second]),
            top: self.top + top + u64::from(out) + u64::from(out_too),
        }
    }

    /// Reduces the number to below 2^130 + 2^64, using that 2^130 is congruent to 5.
    fn folded(self) -> Self {
        Self { top: self.top & 3, ..self }.plus(((self.top & !3) + (self.top >> 2)).into(), 0)
    }

    /// Multiplies by `r`, which must be clamped. `self.top` must be below 8.
    fn times(self, r: u128) -> Self {
        let times = |one: u64, other: u64| u128::from(one) * u128::from(other);
        let [h0, h1] = split(self.low);
        let [r0, r1] = split(r);
        // The low two bits of r1 are clear, so r1 × 2^128 is 5/4 of r1.
        let wrapped = r1 + (r1 >> 2);
        let first = times(h0, r0) + times(h1, wrapped);
        let second =
            times(h0, r1) + times(h1, r0) + u128::from(self.top * wrapped + (first >> 64) as u64);
        let low = join([first as u64, second as u64]);
        Self { low, top: self.top * r0 + (second >> 64) as u64 }.folded()
    }
}

fn split(number: u128) -> [u64; 2] {
    [number as u64, (number >> 64) as u64]
}

fn join([low, high]: [u64; 2]) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

impl Polynomial for Poly1305 {
    fn new(key: &Key, length: u64) -> Self {
        let [r, s] = [0, 1].map(|half| u128::from_le_bytes(key.as_chunks().0[half]));
        let weights = (HAS_VECTORS && length >= LONG).then(|| Weights::of(r & CLAMP));
        Self { r: r & CLAMP, s, sum: Number::default(), weights }
    }

    fn absorb(&mut self, mut blocks: &[Block]) {
        if let Some(weights) = self.weights.as_ref().filter(|_| HAS_VECTORS) {
            let (strides, rest) = blocks.as_chunks::<STRIDE>();
            self.sum = strides.iter().fold(self.sum, |sum, s| weights.absorb(sum, s));
            blocks = rest;
        }
        let step = |sum: Number, block: u128| sum.plus(block, 1).times(self.r);
        // Some cores load a word quickly only if it is known to be aligned.
        self.sum = match <[[u64; 2]]>::ref_from_bytes(blocks.as_flattened()) {
            Ok(words) => {
                words.iter().map(|words| join(words.map(u64::from_le))).fold(self.sum, step)
            }
            Err(_) => blocks.iter().copied().map(u128::from_le_bytes).fold(self.sum, step),
        };
    }

    fn finish(&mut self, rest: &[u8]) -> Block {
        if !rest.is_empty() {
            let mut last = [0; 16];
            last[..rest.len()].copy_from_slice(rest);
            last[rest.len()] = 1;
            self.sum = self.sum.plus(u128::from_le_bytes(last), 0).times(self.r);
        }
        // The sum has reached the modulus if adding 5 reaches 2^130.
        let excess = self.sum.plus(5, 0).top >> 2;
        self.sum.low.wrapping_add((5 * excess).into()).wrapping_add(self.s).to_le_bytes()
    }
}

impl Drop for Poly1305 {
    fn drop(&mut self) {
        self.r.zeroize();
        self.s.zeroize();
        self.sum.zeroize();
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use poly1305::universal_hash::KeyInit;

    use super::*;

    /// Bytes of all ones and all zeros drive the sums to their bounds.
    #[test]
    fn strides_and_single_blocks_agree_with_the_crate() {
        let mut rng = fastrand::Rng::with_seed(0);
        let lengths = (0..70).chain(LONG as usize - 20..LONG as usize + 2 * 16 * STRIDE + 20);
        for length in lengths {
            let mut bytes = |length: usize| -> Vec<u8> {
                let all = [Some(0xff), Some(0xff), Some(0), None, None][rng.usize(..5)];
                (0..length).map(|_| all.filter(|_| rng.u8(..) > 3).unwrap_or(rng.u8(..))).collect()
            };
            let key: Key = bytes(32).try_into().unwrap();
            let message = bytes(length);
            let theirs = poly1305::Poly1305::new(&key.into()).compute_unpadded(&message);
            assert_eq!(Poly1305::of(&key, &message), theirs.0, "{length} bytes");
            let misaligned = &[&[0], &message[..]].concat()[1..];
            assert_eq!(Poly1305::of(&key, misaligned), theirs.0, "{length} bytes, misaligned");
        }
    }
}
