//! Montgomery's multiplication and exponentiation, for numbers of `N` words.

use crate::column::{Column, each};
use crate::mask::{choose, mask, select};

/// The bits of the exponent that are taken together.
const WINDOW: usize = 5;

/// An odd modulus. Words come lowest first.
pub struct Modulus<const N: usize> {
    words: [u64; N],
    /// The inverse of the negated modulus, modulo 2⁶⁴.
    inverse: u64,
}

impl<const N: usize> Modulus<N> {
    pub fn new(words: [u64; N]) -> Self {
        // Each of Newton's steps doubles the number of right bits, which starts at three.
        let step = |x: u64| x.wrapping_mul(2_u64.wrapping_sub(words[0].wrapping_mul(x)));
        Self { words, inverse: (0..5).fold(words[0], |x, _| step(x)).wrapping_neg() }
    }

    #[inline(never)]
    fn multiply(&self, one: &[u64; N], other: &[u64; N]) -> [u64; N] {
        self.reduce(
            #[inline(always)]
            |sum, column| sum.add_product(one, other, column),
        )
    }

    #[inline(never)]
    fn square(&self, number: &[u64; N]) -> [u64; N] {
        self.reduce(
            #[inline(always)]
            |sum, column| sum.add_square(number, column),
        )
    }

    /// Raises `base` to a secret power. `one` is the number 1 in Montgomery's form, as `base` is.
    pub fn power(&self, base: &[u64; N], exponent: &[u64; N], one: &[u64; N]) -> [u64; N] {
        let mut powers = [*one; 1 << WINDOW];
        for at in 1..powers.len() {
            powers[at] = self.multiply(&powers[at - 1], base);
        }
        let bit = |at: usize| exponent.get(at / 64).map_or(0, |word| word >> (at % 64) & 1);
        let power_at = |first: usize| {
            select(&powers, (0..WINDOW).fold(0, |digit, at| digit | (bit(first + at) as u8) << at))
        };
        let mut windows = (0..64 * N).step_by(WINDOW).rev();
        let mut result = windows.next().map_or(*one, power_at);
        for first in windows {
            for _ in 0..WINDOW {
                result = self.square(&result);
            }
            result = self.multiply(&result, &power_at(first));
        }
        result
    }

    /// Divides a product by 2 to the power of the modulus's width. `add_column` adds one column of
    /// the product to a sum.
    #[inline(always)]
    fn reduce(&self, add_column: impl Fn(&mut Column, usize)) -> [u64; N] {
        let mut factors = [0; N];
        let mut result = [0; N];
        let mut sum = Column::default();
        each!(column < N, {
            add_column(&mut sum, column);
            sum.add_crosswise(&factors[..column], &self.words[..=column]);
            factors[column] = sum.lowest().wrapping_mul(self.inverse);
            sum.add(factors[column], self.words[0]);
            sum.shift();
        });
        each!(word < N - 1, {
            add_column(&mut sum, N + word);
            sum.add_crosswise(&factors[word + 1..], &self.words);
            result[word] = sum.shift();
        });
        result[N - 1] = sum.shift();

        // The result is below twice the modulus, and its one bit above the words is still in `sum`.
        let mut less = [0; N];
        let mut borrow = false;
        for at in 0..N {
            (less[at], borrow) = result[at].borrowing_sub(self.words[at], borrow);
        }
        choose(mask(sum.lowest().wrapping_sub(borrow.into()) >> 63), &result, &less)
    }
}

#[cfg(test)]
mod tests {
    use crypto_bigint::modular::{FixedMontyForm, FixedMontyParams};
    use crypto_bigint::{Odd, Uint};

    use super::*;

    /// Most words are extremes, which make the carries that random words almost never do.
    fn agrees_with_crypto_bigint<const N: usize>(rounds: u64) {
        for seed in 0..rounds {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut number = || -> [u64; N] {
                let most = [0, u64::MAX][rng.usize(..2)];
                [(); N].map(|()| [most, most, most, !most, 1, rng.u64(..)][rng.usize(..6)])
            };
            let mut words = number();
            words[0] |= 1;
            words[N - 1] |= 1 << 63;
            let parameters = FixedMontyParams::new(Odd::new(Uint::from_words(words)).unwrap());
            let form = |words| {
                let reduced = Uint::from_words(words).rem(parameters.modulus().as_nz_ref());
                FixedMontyForm::from_montgomery(reduced, &parameters)
            };
            let raw = |form: FixedMontyForm<N>| form.as_montgomery().to_words();
            let [a, b] = [number(), number()].map(form);
            let modulus = Modulus::new(words);
            assert_eq!(modulus.multiply(&raw(a), &raw(b)), raw(a * b), "{seed}");
            assert_eq!(modulus.square(&raw(a)), raw(a.square()), "{seed}");
            if seed % 256 == 0 {
                let exponent = number();
                let power =
                    modulus.power(&raw(a), &exponent, &raw(FixedMontyForm::one(&parameters)));
                assert_eq!(power, raw(a.pow(&Uint::<N>::from_words(exponent))), "{seed}");
            }
        }
    }

    #[test]
    fn products_and_powers_are_those_of_crypto_bigint() {
        agrees_with_crypto_bigint::<16>(2000);
        agrees_with_crypto_bigint::<24>(200);
    }
}
