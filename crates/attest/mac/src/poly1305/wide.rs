//! Poly1305 a stride at a time, for a core that multiplies vectors.
//!
//! Each 32-bit word of a stride ends up multiplied by a weight that depends only on the key and on
//! the word's place. So the weights are worked out once, and a stride is one dot product, with no
//! carries and no reduction until its end.

use zeroize::Zeroize;

use super::Number;
use crate::arch::vectors::dot_product;
use crate::blocks::{Block, LIMBS, Row, STRIDE};

const LIMB_BITS: usize = 26;

pub struct Weights {
    rows: [Row; STRIDE],
    /// The weight of the first block's 2^128.
    top: [u32; LIMBS],
    /// The weighted sum of the 2^128 that Poly1305 adds to every block.
    padding: Number,
}

impl Weights {
    pub fn of(r: u128) -> Self {
        let mut weights = Self { rows: [[[0; 4]; _]; _], top: [0; _], padding: Number::default() };
        let mut power = Number { low: 1, top: 0 };
        for row in weights.rows.iter_mut().rev() {
            power = power.times(r);
            let mut weight = power;
            for word in 0..4 {
                row.iter_mut().zip(limbs(weight)).for_each(|(words, limb)| words[word] = limb);
                let top = weight.top << 32 | (weight.low >> 96) as u64;
                weight = Number { low: weight.low << 32, top }.folded();
            }
            weights.top = limbs(weight);
            weights.padding = weights.padding.plus(weight.low, weight.top);
        }
        weights
    }

    #[inline]
    pub fn absorb(&self, sum: Number, blocks: &[Block; STRIDE]) -> Number {
        let first = sum.plus(u128::from_le_bytes(blocks[0]), 0);
        let lanes = dot_product(first.low, blocks, &self.rows);
        let [a, b, c, d, e] = core::array::from_fn(|limb| {
            let [one, other] = lanes[limb].map(u128::from);
            one + other + u128::from(first.top * u64::from(self.top[limb]))
        });
        // `high` starts at bit 78, so its bit 52 is 2^130, which is congruent to 5.
        let high = d + (e << LIMB_BITS);
        let low = a + (b << LIMB_BITS) + (c << (2 * LIMB_BITS)) + 5 * (high >> 52);
        self.padding.plus(low, 0).plus(high << 78, (high >> 50) as u64 & 3).folded()
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        self.rows = [[[0; 4]; _]; _];
        zeroize::optimization_barrier(&self.rows);
        self.top.zeroize();
        self.padding.zeroize();
    }
}

/// Splits a folded number into limbs, none of which is above 2^26.
fn limbs(Number { low, top }: Number) -> [u32; LIMBS] {
    let mut limbs =
        core::array::from_fn(|limb| (low >> (LIMB_BITS * limb)) as u32 % (1 << LIMB_BITS));
    limbs[LIMBS - 1] |= (top as u32) << 24;
    limbs
}
