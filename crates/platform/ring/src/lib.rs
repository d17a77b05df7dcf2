//! A queue in shared memory between two domains that distrust each other. HYDRA's domains use it
//! for frames, datagrams and events.
//!
//! The other side may write anything to any word at any time. The worst it can do is deliver
//! messages of its choice or lose some: every index is reduced before use, and a message is copied
//! out before anyone looks at it. Neither side keeps private state, so either can restart.
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | messages pushed, written by the sender |
//! | 1 | messages popped, written by the receiver |
//! | 2 onwards | slots, each a length, a label, and `BYTES` of payload |
#![no_std]

use core::num::NonZeroU64;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const WORD: usize = size_of::<u64>();
const SLOT_HEADER_WORDS: usize = 2;

/// The size of an Ethernet frame without its checksum, rounded up to whole words.
pub const FRAME_BYTES: usize = 1520;

pub type FrameRing<'a> = Ring<'a, FRAME_BYTES>;

/// The size of a datagram's slot, which fits any message of the protocol.
pub const DATAGRAM_BYTES: usize = 512;

/// Carries datagrams between net and attest. The label names the peer; only net interprets it.
pub type DatagramRing<'a> = Ring<'a, DATAGRAM_BYTES>;

/// Either end of a queue of messages of up to `BYTES` bytes, a multiple of eight.
#[derive(Clone, Copy)]
pub struct Ring<'a, const BYTES: usize> {
    pushed: &'a AtomicU64,
    popped: &'a AtomicU64,
    slots: &'a [AtomicU64],
    capacity: NonZeroU64,
}

impl<'a, const BYTES: usize> Ring<'a, BYTES> {
    const SLOT_WORDS: usize = SLOT_HEADER_WORDS + BYTES / WORD;

    /// Returns a ring with as many slots as fit in `memory`.
    ///
    /// # Panics
    /// If no slot fits, which is a mistake in the system description.
    pub fn new(memory: &'a [AtomicU64]) -> Self {
        const { assert!(BYTES.is_multiple_of(WORD)) };
        let capacity = NonZeroU64::new((memory.len().saturating_sub(2) / Self::SLOT_WORDS) as u64);
        match (memory, capacity) {
            ([pushed, popped, slots @ ..], Some(capacity)) => {
                Self { pushed, popped, slots, capacity }
            }
            _ => panic!("the region is too small for a ring"),
        }
    }

    pub fn is_full(&self) -> bool {
        self.pushed.load(Relaxed).wrapping_sub(self.popped.load(Acquire)) >= self.capacity.get()
    }

    /// Queues a message. Returns false, having dropped it, if it is too long or there is no room.
    pub fn push(&self, label: u64, message: &[u8]) -> bool {
        let pushed = self.pushed.load(Relaxed);
        let Some(slot) = self.slot(pushed).filter(|_| message.len() <= BYTES && !self.is_full())
        else {
            return false;
        };
        slot[0].store(message.len() as u64, Relaxed);
        slot[1].store(label, Relaxed);
        let (words, tail) = message.as_chunks();
        let mut last = [0; WORD];
        last[..tail.len()].copy_from_slice(tail);
        for (word, bytes) in slot[SLOT_HEADER_WORDS..].iter().zip(words.iter().chain([&last])) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        self.pushed.store(pushed.wrapping_add(1), Release);
        true
    }

    /// Copies the next message into `buffer`, and returns it with its label.
    ///
    /// Inlining lets the compiler see that the buffer is aligned. RISC-V would store single bytes.
    #[inline(always)]
    pub fn pop<'b>(&self, buffer: &'b mut [u8; BYTES]) -> Option<(u64, &'b [u8])> {
        let pushed = self.pushed.load(Acquire);
        let popped = self.popped.load(Relaxed);
        if pushed == popped {
            return None;
        }
        if pushed.wrapping_sub(popped) > self.capacity.get() {
            // One of the counts is corrupt. Emptying the ring lets an honest peer carry on.
            self.popped.store(pushed, Release);
            return None;
        }
        let slot = self.slot(popped)?;
        let length = slot[0].load(Relaxed).min(BYTES as u64) as usize;
        let label = slot[1].load(Relaxed);
        let words = &slot[SLOT_HEADER_WORDS..][..length.div_ceil(WORD)];
        let load = |word: &AtomicU64| word.load(Relaxed).to_le_bytes();
        // Atomic loads are not vectorised, so runs of eight save most of the loop's cost.
        let (runs, rest) = words.as_chunks::<8>();
        let (to_runs, to_rest) = buffer.as_chunks_mut().0[..words.len()].as_chunks_mut();
        to_runs.iter_mut().zip(runs).for_each(|(to, run)| *to = run.each_ref().map(load));
        to_rest.iter_mut().zip(rest).for_each(|(to, word)| *to = load(word));
        self.popped.store(popped.wrapping_add(1), Release);
        Some((label, &buffer[..length]))
    }

    /// Returns the slot for a count. The slot always exists, but the `Option` keeps panics out of
    /// code that the peer can drive.
    fn slot(&self, count: u64) -> Option<&'a [AtomicU64]> {
        self.slots
            .get((count % self.capacity) as usize * Self::SLOT_WORDS..)?
            .get(..Self::SLOT_WORDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns room for three slots of 16 bytes, and a word to spare.
    fn memory() -> [AtomicU64; 15] {
        Default::default()
    }

    #[test]
    fn messages_of_every_length_come_out_whole_as_the_ring_wraps() {
        let memory = memory();
        let ring = Ring::<16>::new(&memory);
        for length in 0..=16 {
            let message = &b"0123456789abcdef"[..length];
            assert!(ring.push(length as u64, message));
            assert_eq!(ring.pop(&mut [0; 16]), Some((length as u64, message)));
        }
        assert_eq!(ring.pop(&mut [0; 16]), None);
    }

    #[test]
    fn a_full_ring_and_a_long_message_are_refused() {
        let memory = memory();
        let ring = Ring::<16>::new(&memory);
        assert!(!ring.push(0, &[0; 17]));
        assert_eq!([1, 2, 3, 4].map(|label| ring.push(label, b"")), [true, true, true, false]);
        let labels = [(); 4].map(|()| ring.pop(&mut [0; 16]).map(|(label, _)| label));
        assert_eq!(labels, [Some(1), Some(2), Some(3), None]);
    }

    #[test]
    fn it_works_again_after_the_peer_has_written_junk_everywhere() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let memory = memory();
            let ring = Ring::<16>::new(&memory);
            for word in &memory {
                let junk = [rng.u64(..), rng.u64(..6), u64::MAX - rng.u64(..3)];
                word.store(junk[rng.usize(..3)], Relaxed);
            }
            ring.push(0, b"may be lost");
            assert!((0..4).any(|_| ring.pop(&mut [0; 16]).is_none()), "seed {seed}");
            assert!(ring.push(7, b"honest"), "seed {seed}");
            assert_eq!(ring.pop(&mut [0; 16]), Some((7, &b"honest"[..])), "seed {seed}");
        }
    }
}
