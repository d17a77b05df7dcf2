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

/// Makes the change from `old` to `new` in a page that a peer may be writing too.
///
/// Only changed bytes are touched, and each word changes atomically. The merge runs from the end
/// down, because a queue's indices usually lie before its entries, and must be written after them.
pub fn merge(shared: &[AtomicU64; PAGE / 8], Page(old): &Page, Page(new): &Page) {
    const LINE: usize = 32;
    let lines = shared.chunks(LINE).zip(old.as_chunks::<LINE>().0).zip(new.as_chunks::<LINE>().0);
    for ((shared, old), new) in lines.rev().filter(|((_, old), new)| !same(*old, *new)) {
        for ((word, old), new) in shared.iter().zip(old).zip(new).rev().filter(|((_, a), b)| a != b)
        {
            let mask = nonzero_bytes(old ^ new);
            word.update(Ordering::Release, Ordering::Relaxed, |now| now & !mask | new & mask);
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
        merge(&shared, &old, &new);
        let [first, second, .., last] = shared.map(AtomicU64::into_inner);
        assert_eq!(
            [first, second, last],
            [0x2222_2222_0000_0100, 0x2222_2222_0000_00ff, 0x9122_2222_0000_00ff]
        );
        assert_eq!(first_difference(&old, &new), Some(0));
        assert_eq!(first_difference(&old, &old), None);
    }
}
