//! GHASH by ARMv8's carry-less multiplication, in about half the instructions of the `ghash` crate.
//!
//! A stride of blocks is multiplied by as many powers of the key, and the sum is reduced once. Each
//! product takes three multiplications, by Karatsuba's method. The loads sort the blocks' halves
//! into separate registers, so that no instruction is spent on moving them.
//!
//! Numbers are blocks with their bytes reversed, and a product has the factor x^-128. That is
//! POLYVAL, and RFC 8452, appendix A, shows how it gives GHASH.
#![allow(unsafe_code, reason = "uses vector instructions")]

use core::arch::aarch64::{uint64x2_t, vmull_p64, vreinterpretq_p128_u64, vreinterpretq_u64_p128};
use core::arch::asm;

use zeroize::Zeroize;

use crate::blocks::Block;

const STRIDE: usize = 64;

/// The high half of the field's polynomial.
const MODULUS: u64 = 0xc2 << 56;

/// For two blocks: the high halves of their powers, the low halves, and the sums of the two.
type Pair = [[u64; 2]; 3];

/// The powers for a stride. Of each four blocks, 0 is paired with 2, and 1 with 3.
type Powers = [[Pair; 2]; STRIDE / 4];

pub struct Engine {
    key: u128,
    sum: u128,
    /// The powers of the key, which are computed only once a message has a whole stride.
    powers: Powers,
    /// The first block's power.
    highest: u128,
    has_powers: bool,
}

/// The three sums that Karatsuba's method keeps.
struct Products([uint64x2_t; 3]);

impl Engine {
    pub fn new(key: &Block) -> Self {
        let key = u128::from_be_bytes(*key);
        let overflow = (key >> 127).wrapping_neg() & (u128::from(MODULUS) << 64 | 1);
        Self {
            key: key << 1 ^ overflow,
            sum: 0,
            powers: [[[[0; 2]; 3]; 2]; _],
            highest: 0,
            has_powers: false,
        }
    }

    pub fn absorb(&mut self, blocks: &[Block]) {
        // SAFETY: This file is compiled only for processors that have the instructions.
        unsafe { self.absorb_with_pmull(blocks) }
    }

    pub fn value(&self) -> Block {
        self.sum.to_be_bytes()
    }

    #[target_feature(enable = "aes")]
    fn absorb_with_pmull(&mut self, blocks: &[Block]) {
        let (strides, rest) = blocks.as_chunks::<STRIDE>();
        if !strides.is_empty() && !self.has_powers {
            self.raise_key();
        }
        for stride in strides {
            self.sum = Products::of(self.sum, self.highest).plus(stride, &self.powers).reduce();
        }
        for block in rest {
            self.sum = Products::of(self.sum ^ u128::from_be_bytes(*block), self.key).reduce();
        }
    }

    #[target_feature(enable = "aes")]
    fn raise_key(&mut self) {
        let mut power = self.key;
        for block in (0..STRIDE).rev() {
            for (row, half) in self.powers[block / 4][block % 2].iter_mut().zip(halves(power)) {
                row[block / 2 % 2] = half;
            }
            self.highest = power;
            power = Products::of(power, self.key).reduce();
        }
        self.has_powers = true;
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.powers = [[[[0; 2]; 3]; 2]; _];
        zeroize::optimization_barrier(&self.powers);
        [&mut self.key, &mut self.sum, &mut self.highest].into_iter().for_each(Zeroize::zeroize);
    }
}

fn halves(number: u128) -> [u64; 3] {
    let high = (number >> 64) as u64;
    let low = number as u64;
    [high, low, high ^ low]
}

/// Adds two blocks' products to v0, v1 and v2, given the registers of their halves and [`Pair`].
#[rustfmt::skip]
macro_rules! add_pair {
    ($high:literal, $low:literal, $x:literal, $y:literal, $z:literal) => { concat!(
        "eor    v27.16b, v", $high, ".16b, v", $low, ".16b\n",
        "pmull  v3.1q,  v", $high, ".1d, v", $x, ".1d\n",
        "pmull  v4.1q,  v", $low,  ".1d, v", $y, ".1d\n",
        "pmull  v5.1q,  v27.1d, v", $z, ".1d\n",
        "pmull2 v6.1q,  v", $high, ".2d, v", $x, ".2d\n",
        "pmull2 v7.1q,  v", $low,  ".2d, v", $y, ".2d\n",
        "pmull2 v26.1q, v27.2d, v", $z, ".2d\n",
        "eor v0.16b, v0.16b, v3.16b\n", "eor v1.16b, v1.16b, v4.16b\n", "eor v2.16b, v2.16b, v5.16b\n",
        "eor v0.16b, v0.16b, v6.16b\n", "eor v1.16b, v1.16b, v7.16b\n", "eor v2.16b, v2.16b, v26.16b",
    ) };
}

impl Products {
    #[inline]
    #[target_feature(enable = "aes")]
    fn of(one: u128, other: u128) -> Self {
        let one = halves(one);
        let other = halves(other);
        Self([0, 1, 2].map(|half| vreinterpretq_u64_p128(vmull_p64(one[half], other[half]))))
    }

    /// Adds a stride's products, in assembly: the compiler would copy the powers to the stack.
    #[inline]
    #[target_feature(enable = "aes")]
    fn plus(self, blocks: &[Block; STRIDE], powers: &Powers) -> Self {
        let [mut high, mut low, mut both] = self.0;
        // SAFETY: The assembly reads just the two arrays, and names every register that it changes.
        unsafe {
            asm!(
                ".rept {quads}",
                "ld4 {{v16.2d-v19.2d}}, [{blocks}], #64",
                "ld1 {{v20.2d-v22.2d}}, [{powers}], #48",
                "ld1 {{v23.2d-v25.2d}}, [{powers}], #48",
                "rev64 v16.16b, v16.16b",
                "rev64 v17.16b, v17.16b",
                "rev64 v18.16b, v18.16b",
                "rev64 v19.16b, v19.16b",
                add_pair!(16, 17, 20, 21, 22),
                add_pair!(18, 19, 23, 24, 25),
                ".endr",
                quads = const STRIDE / 4,
                blocks = inout(reg) blocks.as_ptr() => _,
                powers = inout(reg) powers.as_ptr() => _,
                inout("v0") high, inout("v1") low, inout("v2") both,
                out("v3") _, out("v4") _, out("v5") _, out("v6") _, out("v7") _,
                out("v16") _, out("v17") _, out("v18") _, out("v19") _, out("v20") _, out("v21") _,
                out("v22") _, out("v23") _, out("v24") _, out("v25") _, out("v26") _, out("v27") _,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        Self([high, low, both])
    }

    #[inline]
    #[target_feature(enable = "aes")]
    fn reduce(self) -> u128 {
        let [high, low, both] = self.0.map(|sum| vreinterpretq_p128_u64(sum));
        let middle = high ^ low ^ both;
        let fold = |number: u128| number.rotate_left(64) ^ vmull_p64(number as u64, MODULUS);
        high ^ middle >> 64 ^ fold(fold(low ^ middle << 64))
    }
}
