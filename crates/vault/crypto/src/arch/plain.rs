//! Sums of several words, for any processor. They add single words, because RISC-V would branch to
//! compare longer numbers.

use crate::mask::mask;

/// Adds two numbers whose sum fits in three words.
#[inline(always)]
pub fn add(sum: [u64; 3], addend: [u64; 3]) -> [u64; 3] {
    let (low, carry) = sum[0].overflowing_add(addend[0]);
    let (middle, carry) = sum[1].carrying_add(addend[1], carry);
    [low, middle, sum[2].wrapping_add(addend[2]).wrapping_add(carry.into())]
}

/// Adds the product of two words, where the sum fits in three.
#[inline(always)]
pub fn add_product(sum: [u64; 3], one: u64, other: u64) -> [u64; 3] {
    let product = one.carrying_mul(other, 0);
    let (low, carry) = sum[0].overflowing_add(product.0);
    // A product's high word is below the largest value, so the carry fits in it.
    let (middle, carry) = sum[1].overflowing_add(product.1.wrapping_add(carry.into()));
    [low, middle, sum[2].wrapping_add(carry.into())]
}

/// Returns the sum, and its carry of 0 or 1.
#[inline(always)]
pub fn add_words(mut sum: [u64; 4], other: [u64; 4]) -> ([u64; 4], u64) {
    let mut carry = false;
    for (word, other) in sum.iter_mut().zip(other) {
        (*word, carry) = word.carrying_add(other, carry);
    }
    (sum, core::hint::black_box(carry.into()))
}

/// Returns the difference, and a mask that is all ones if that is negative.
#[inline(always)]
pub fn subtract_words(mut rest: [u64; 4], other: [u64; 4]) -> ([u64; 4], u64) {
    let mut borrow = false;
    for (word, other) in rest.iter_mut().zip(other) {
        (*word, borrow) = word.borrowing_sub(other, borrow);
    }
    (rest, mask(borrow.into()))
}
