//! Compares and merges pages.

use core::sync::atomic::{AtomicU64, Ordering};

use hydra_protocol::PAGE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A private copy of a page. Its alignment lets vector registers load it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(16))]
pub struct Page(pub [u64; PAGE / 8]);

impl Page {
    #[inline(never)]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        same(&self.0, &other.0)
    }

    pub(crate) fn line(&self, line: usize) -> &Line {
        &self.0.as_chunks().0[line]
    }

    /// Copies one line of a page that others may be writing.
    #[inline(never)]
    pub(crate) fn load_line(&mut self, from: &Shared, line: usize) {
        let words: &[AtomicU64; LINE] = &from.as_chunks().0[line];
        self.0.as_chunks_mut().0[line] = words.each_ref().map(|word| word.load(Ordering::Relaxed));
    }

    #[inline(never)]
    pub(crate) fn store_line(&self, to: &Shared, line: usize) {
        let words = to.as_chunks::<LINE>().0[line].iter().zip(self.line(line));
        words.for_each(|(to, word)| to.store(*word, Ordering::Relaxed));
    }
}

type Shared = [AtomicU64; PAGE / 8];

/// The words in a sixteenth of a page. Most messages fill only a few such lines, and the voter
/// copies only the lines that have changed.
const LINE: usize = PAGE / 8 / 16;

type Line = [u64; LINE];

/// A set of a page's lines, whose lowest bit is for the last. It yields them from the last down.
#[derive(Clone, Copy)]
pub struct Lines(pub u16);

impl Iterator for Lines {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let line = 15_usize.checked_sub(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(line)
    }
}

/// Compares two slices of the same length. Unlike `==`, this compiles to wide loads.
#[inline]
pub fn same(a: &[u64], b: &[u64]) -> bool {
    a.iter().zip(b).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

/// Returns the offset of the first byte in which two pages differ.
pub fn first_difference(Page(a): &Page, Page(b): &Page) -> Option<usize> {
    let word = a.iter().zip(b).position(|(a, b)| a != b)?;
    let mut bytes = a[word].as_bytes().iter().zip(b[word].as_bytes());
    Some(word * 8 + bytes.position(|(a, b)| a != b)?)
}

/// Makes the change from `old` to `new` in a line of a page that a peer may be writing too, and
/// brings `old` up to date.
///
/// Only changed bytes are touched, and each word changes atomically. The merge runs from the end
/// down, because a queue's indices usually lie before its entries, and must be written after them.
pub fn merge(shared: &Shared, old: &Shared, new: &Page, line: usize) {
    let [shared, old] = [shared, old].map(|page| &page.as_chunks::<LINE>().0[line]);
    for ((word, old), new) in shared.iter().zip(old).zip(new.line(line)).rev() {
        let changes = old.load(Ordering::Relaxed) ^ new;
        if changes != 0 {
            let mask = nonzero_bytes(changes);
            word.update(Ordering::Release, Ordering::Relaxed, |now| now & !mask | new & mask);
            old.store(*new, Ordering::Relaxed);
        }
    }
}

/// Returns a mask with all ones in each byte of `word` that is not zero.
const fn nonzero_bytes(word: u64) -> u64 {
    const LOW_SEVEN: u64 = u64::from_ne_bytes([0x7f; 8]);
    (((((word & LOW_SEVEN) + LOW_SEVEN) | word) & !LOW_SEVEN) >> 7) * 0xff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_keeps_what_a_peer_wrote_beside_it() {
        let old = Page([0x1111_1111_0000_00ff; _]);
        let mut new = Page(old.0);
        new.0[0] = 0x1111_1111_0000_0100;
        new.0[511] = 0x9111_1111_0000_00ff;
        let shared = [const { AtomicU64::new(0x2222_2222_0000_00ff) }; _];
        let seen = old.0.map(AtomicU64::new);
        Lines(0x8001).for_each(|line| merge(&shared, &seen, &new, line));
        assert_eq!(seen.map(AtomicU64::into_inner), new.0);
        let [first, second, .., last] = shared.map(AtomicU64::into_inner);
        assert_eq!(
            [first, second, last],
            [0x2222_2222_0000_0100, 0x2222_2222_0000_00ff, 0x9122_2222_0000_00ff]
        );
        assert_eq!(first_difference(&old, &new), Some(0));
        assert_eq!(first_difference(&old, &old), None);
    }
}
