//! The field of the curve P-256. Elements are in Montgomery's form, and always below the prime.

use core::ops::{Add, Mul, Sub};

use crate::arch::{add_words, subtract_words};
use crate::column::{Column, each};
use crate::mask::choose;

const PRIME: [u64; 4] = [u64::MAX, 0xffff_ffff, 0, 0xffff_ffff_0000_0001];

#[derive(Clone, Copy)]
pub struct Element(pub [u64; 4]);

impl Element {
    pub const ZERO: Self = Self([0; 4]);

    /// 2²⁵⁶ modulo the prime.
    pub const ONE: Self = Self([1, 0xffff_ffff_0000_0000, u64::MAX, 0xffff_fffe]);

    /// Reads a big-endian number that is below the prime.
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        /// 2⁵¹² modulo the prime.
        const SQUARED_RADIX: Element =
            Element([3, 0xffff_fffb_ffff_ffff, 0xffff_ffff_ffff_fffe, 0x4_ffff_fffd]);
        let words = bytes.as_chunks().0;
        Self([3, 2, 1, 0].map(|at| u64::from_be_bytes(words[at]))) * SQUARED_RADIX
    }

    pub fn to_bytes(self) -> [u8; 32] {
        let Self(words) = self * Self([1, 0, 0, 0]);
        core::array::from_fn(|at| words[3 - at / 8].to_be_bytes()[at % 8])
    }

    /// Returns the inverse, by raising to the prime less 2. The exponent's bits are 32 ones, 31
    /// zeros, a one, 96 zeros, 94 ones, a zero and a one.
    pub fn invert(self) -> Self {
        let ones_2 = self.square(1) * self;
        let ones_3 = ones_2.square(1) * self;
        let ones_6 = ones_3.square(3) * ones_3;
        let ones_12 = ones_6.square(6) * ones_6;
        let ones_15 = ones_12.square(3) * ones_3;
        let ones_30 = ones_15.square(15) * ones_15;
        let ones_32 = ones_30.square(2) * ones_2;
        let steps = [(32, self), (128, ones_32), (32, ones_32), (30, ones_30), (2, self)];
        steps.into_iter().fold(ones_32, |power, (bits, factor)| power.square(bits) * factor)
    }

    /// Squares this many times, which appends as many zeros to the exponent.
    #[inline(never)]
    pub fn square(self, times: u32) -> Self {
        let square = |Self(words)| {
            Self::reduce(
                #[inline(always)]
                |sum, column| sum.add_square(&words, column),
            )
        };
        (0..times).fold(self, |power, _| square(power))
    }

    /// Divides a product by 2²⁵⁶, as [`crate::montgomery`] does for any modulus. The prime plus one
    /// has only two words that are not zero, and each factor is simply its column's lowest word.
    #[inline(always)]
    fn reduce(add_column: impl Fn(&mut Column, usize)) -> Self {
        let mut words = [0; 8];
        let mut sum = Column::default();
        each!(column < 7, {
            add_column(&mut sum, column);
            for (place, word) in [(1, PRIME[1] + 1), (3, PRIME[3])] {
                if let Some(factor @ ..4) = column.checked_sub(place) {
                    sum.add(words[factor], word);
                }
            }
            words[column] = sum.shift();
        });
        words[7] = sum.shift();
        Self::below_prime(words.as_chunks().0[1], sum.lowest())
    }

    /// Reduces a number that is below twice the prime. `top` is its one bit above the words.
    #[inline(always)]
    fn below_prime(words: [u64; 4], top: u64) -> Self {
        let (less, has_borrowed) = subtract_words(words, PRIME);
        Self(choose(has_borrowed & top.wrapping_sub(1), &words, &less))
    }
}

impl Add for Element {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (sum, carry) = add_words(self.0, other.0);
        Self::below_prime(sum, carry)
    }
}

impl Sub for Element {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let (difference, is_negative) = subtract_words(self.0, other.0);
        Self(add_words(difference, PRIME.map(|word| word & is_negative)).0)
    }
}

impl Mul for Element {
    type Output = Self;

    #[inline(never)]
    fn mul(self, other: Self) -> Self {
        Self::reduce(
            #[inline(always)]
            |sum, column| sum.add_product(&self.0, &other.0, column),
        )
    }
}

#[cfg(test)]
mod tests {
    use crypto_bigint::modular::{FixedMontyForm, FixedMontyParams};
    use crypto_bigint::{Odd, U256};

    use super::*;

    /// The words are those that make the rarest carries.
    #[test]
    fn the_arithmetic_is_that_of_crypto_bigint() {
        let prime = FixedMontyParams::new(Odd::new(U256::from_words(PRIME)).unwrap());
        let mut rng = fastrand::Rng::with_seed(1);
        let mut number = || {
            let words =
                PRIME.map(|word| [0, 1, word, word, !word, !0, rng.u64(..)][rng.usize(..7)]);
            let reduced = U256::from_words(words).rem(prime.modulus().as_nz_ref());
            FixedMontyForm::from_montgomery(reduced, &prime)
        };
        let words = |form: FixedMontyForm<4>| form.as_montgomery().to_words();
        for _ in 0..20_000 {
            let [a, b] = [number(), number()];
            let [x, y] = [a, b].map(|form| Element(words(form)));
            let expected = [a + b, a - b, a * b, a.square()].map(words);
            assert_eq!([x + y, x - y, x * y, x.square(1)].map(|element| element.0), expected);
        }
    }
}
