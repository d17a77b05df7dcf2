//! Sets of copies and of pages. Each set also stores its complement, to detect a flipped bit.

use core::ops::Range;

use hydra_manifest::replicas::MAX_PAGES;

/// A set of copies. As an iterator it yields their numbers in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copies {
    bits: u8,
    inverse: u8,
}

impl Copies {
    pub const NONE: Self = Self { bits: 0, inverse: !0 };

    pub const fn first(count: u8) -> Self {
        Self { bits: (1 << count) - 1, inverse: !0 << count }
    }

    pub const fn with(self, copy: usize) -> Self {
        Self { bits: self.bits | 1 << copy, inverse: self.inverse & !(1 << copy) }
    }

    pub const fn without(self, copy: usize) -> Self {
        Self { bits: self.bits & !(1 << copy), inverse: self.inverse | 1 << copy }
    }

    pub const fn except(self, others: Self) -> Self {
        Self { bits: self.bits & !others.bits, inverse: self.inverse | others.bits }
    }

    pub const fn is_empty(self) -> bool {
        self.bits == 0
    }

    pub const fn lowest(self) -> usize {
        self.bits.trailing_zeros() as usize
    }

    pub const fn is_intact(self) -> bool {
        self.bits == !self.inverse
    }

    /// Returns the copies, out of two or three, that agree with another, or `None` if no two agree.
    #[inline]
    pub fn majority(mut self, same: impl Fn(usize, usize) -> bool) -> Option<Self> {
        let all = self;
        let a = self.next()?;
        let b = self.next()?;
        match (same(a, b), self.next()) {
            (true, Some(c)) if !same(a, c) => Some(all.without(c)),
            (true, _) => Some(all),
            (false, Some(c)) if same(a, c) => Some(all.without(b)),
            (false, Some(c)) if same(b, c) => Some(all.without(a)),
            (false, _) => None,
        }
    }
}

impl Iterator for Copies {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let copy = (!self.is_empty()).then(|| self.lowest())?;
        *self = self.without(copy);
        Some(copy)
    }
}

pub struct PageSet {
    bits: [u64; MAX_PAGES / 64],
    inverse: [u64; MAX_PAGES / 64],
}

impl PageSet {
    pub const EMPTY: Self = Self { bits: [0; _], inverse: [!0; _] };

    pub fn has(&self, page: usize) -> bool {
        self.bits[page / 64] >> (page % 64) & 1 == 1
    }

    pub fn set(&mut self, page: usize, is_in: bool) {
        let word = page / 64;
        let bit = 1 << (page % 64);
        let (into, out_of) = match is_in {
            true => (&mut self.bits, &mut self.inverse),
            false => (&mut self.inverse, &mut self.bits),
        };
        into[word] |= bit;
        out_of[word] &= !bit;
    }

    /// Returns the last member within `pages`, and narrows `pages` to the part before that member.
    pub fn take_last(&self, pages: &mut Range<usize>) -> Option<usize> {
        while let Some(top) = pages.next_back() {
            let bits = self.bits[top / 64] << (63 - top % 64);
            let last = bits.checked_ilog2().map(|bit| top - (63 - bit as usize));
            pages.end = last.unwrap_or(top - top % 64).max(pages.start);
            if let Some(last) = last {
                return (last >= pages.start).then_some(last);
            }
        }
        None
    }

    pub fn count(&self, mut pages: Range<usize>) -> usize {
        core::iter::from_fn(|| self.take_last(&mut pages)).count()
    }

    pub fn is_intact(&self, pages: Range<usize>) -> bool {
        (pages.start / 64..pages.end.div_ceil(64))
            .all(|word| self.bits[word] == !self.inverse[word])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_is_two_or_more_that_agree() {
        let majority = |values: &[u8]| {
            let found = Copies::first(values.len() as u8).majority(|a, b| values[a] == values[b]);
            found.inspect(|found| assert!(found.is_intact())).map(|found| found.bits)
        };
        let votes = [[1, 1, 1], [1, 1, 2], [1, 2, 1], [2, 1, 1], [1, 2, 3]];
        assert_eq!(votes.map(|v| majority(&v)), [Some(7), Some(3), Some(5), Some(6), None]);
        assert_eq!([majority(&[1, 1]), majority(&[1, 2]), majority(&[1])], [Some(3), None, None]);
    }

    #[test]
    fn pages_come_from_the_last_down_in_any_range() {
        let members = [0, 5, 63, 64, 65, 127, 200];
        let mut set = PageSet::EMPTY;
        members.into_iter().chain([6]).for_each(|page| set.set(page, true));
        set.set(6, false);
        for (start, end) in (0..210).flat_map(|start| (start..210).map(move |end| (start, end))) {
            let mut range = start..end;
            let expected = members.into_iter().rev().filter(|page| (start..end).contains(page));
            let taken = core::iter::from_fn(|| set.take_last(&mut range));
            assert!(taken.eq(expected), "{start}..{end}");
        }
    }

    #[test]
    fn a_flipped_bit_shows_even_after_other_changes() {
        let mut set = PageSet::EMPTY;
        set.bits[1] ^= 4;
        set.set(70, true);
        assert!(set.is_intact(0..64) && !set.is_intact(0..65));
        let copies = Copies { bits: 5, ..Copies::first(3) };
        assert!(!copies.without(0).with(0).is_intact());
    }
}
