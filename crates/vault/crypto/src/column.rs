//! Sums a product column by column, so that the running sum stays in three registers.

use crate::arch;

/// Runs `$body` for each `$index` below `$count`, which is a constant.
///
/// Up to 16, the loop is written out. The compiler would not do that for loops of this size, and
/// their counting costs a third more. Longer ones would not fit in a core's instruction cache.
macro_rules! each {
    ($index:ident < $count:expr, $body:block) => {
        if $count <= 16 {
            each!(@ $index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        } else {
            for $index in 0..$count $body
        }
    };
    (@ $index:ident, $count:expr, $body:block, $($value:literal)+) => {$({
        let $index: usize = $value;
        if $index < $count $body
    })+};
}

pub(crate) use each;

/// The sum of a column's products, and of the carries into it.
#[derive(Clone, Copy, Default)]
pub struct Column([u64; 3]);

impl Column {
    #[inline(always)]
    pub fn add(&mut self, one: u64, other: u64) {
        self.0 = arch::add_product(self.0, one, other);
    }

    /// Adds the products of `one`'s words, from its first on, with `other`'s, from its last back.
    #[inline(always)]
    pub fn add_crosswise(&mut self, one: &[u64], other: &[u64]) {
        one.iter().zip(other.iter().rev()).for_each(|(one, other)| self.add(*one, *other));
    }

    /// Adds a column of the product of two numbers, whose words come lowest first.
    #[inline(always)]
    pub fn add_product<const N: usize>(&mut self, one: &[u64; N], other: &[u64; N], column: usize) {
        let words = (column + 1).saturating_sub(N)..N.min(column + 1);
        self.add_crosswise(&one[words.clone()], &other[words]);
    }

    /// Adds a column of a number's square, in which most products of words come twice.
    #[inline(always)]
    pub fn add_square<const N: usize>(&mut self, number: &[u64; N], column: usize) {
        let pairs = (column + 1).saturating_sub(N)..column.div_ceil(2);
        if !pairs.is_empty() {
            let mut half = Self::default();
            half.add_crosswise(&number[pairs], &number[..N.min(column + 1)]);
            self.0 = arch::add(arch::add(self.0, half.0), half.0);
        }
        if column.is_multiple_of(2) {
            self.add(number[column / 2], number[column / 2]);
        }
    }

    #[inline(always)]
    pub fn lowest(&self) -> u64 {
        self.0[0]
    }

    /// Returns the lowest word, and leaves the others as the carry into the next column.
    #[inline(always)]
    pub fn shift(&mut self) -> u64 {
        let [low, middle, high] = self.0;
        self.0 = [middle, high, 0];
        low
    }
}
