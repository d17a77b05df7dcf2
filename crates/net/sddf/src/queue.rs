//! sDDF's queue of buffers, from one producer to one consumer.
//!
//! | Word | Holds, from its lowest bits up |
//! |---|---|
//! | 0 | the counts pushed and popped, of 16 bits each; 32 bits that are zero if the consumer wants a signal |
//! | then two for each entry | a buffer's offset; its length in 16 bits |

use core::num::NonZeroU16;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The bit at which each field starts in the first word.
const PUSHED: u32 = 0;
const POPPED: u32 = 16;
const SIGNALLED: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The buffer's offset in its memory region.
    pub offset: u64,
    /// The length of the frame in the buffer.
    pub length: u16,
}

/// Either end of a queue.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    header: &'a AtomicU64,
    entries: &'a [[AtomicU64; 2]],
    capacity: NonZeroU16,
}

impl<'a> Queue<'a> {
    /// Returns the number of bytes that a queue of this capacity takes.
    pub const fn bytes_for(capacity: usize) -> usize {
        (1 + 2 * capacity) * size_of::<u64>()
    }

    /// Returns `None` unless the capacity is a power of two and the queue fits in `memory`.
    pub fn new(memory: &'a [AtomicU64], capacity: u16) -> Option<Self> {
        let (header, entries) = memory.split_first()?;
        let entries = entries.as_chunks().0.get(..capacity.into())?;
        let capacity = NonZeroU16::new(capacity).filter(|capacity| capacity.is_power_of_two())?;
        Some(Self { header, entries, capacity })
    }

    /// Adds a buffer. Returns false, and drops the buffer, if the queue is full.
    pub fn push(&self, buffer: Buffer) -> bool {
        let pushed = self.field(PUSHED);
        if pushed.wrapping_sub(self.field(POPPED)) >= self.capacity.get() {
            return false;
        }
        let [offset, length] = &self.entries[usize::from(pushed % self.capacity)];
        offset.store(buffer.offset, Relaxed);
        length.store(buffer.length.into(), Relaxed);
        self.set_field(PUSHED, pushed.wrapping_add(1));
        true
    }

    /// Takes the next buffer. If there is none, asks the producer to signal after its next push.
    pub fn pop(&self) -> Option<Buffer> {
        let popped = self.field(POPPED);
        if popped == self.field(PUSHED) {
            self.set_field(SIGNALLED, 0);
            // The producer may have pushed before it could see the request.
            if popped == self.field(PUSHED) {
                return None;
            }
        }
        self.set_field(SIGNALLED, 1);
        let [offset, length] = &self.entries[usize::from(popped % self.capacity)];
        let buffer = Buffer { offset: offset.load(Relaxed), length: length.load(Relaxed) as u16 };
        self.set_field(POPPED, popped.wrapping_add(1));
        Some(buffer)
    }

    /// Returns whether the consumer has asked for a signal. The caller must then send one.
    pub fn take_signal_request(&self) -> bool {
        self.set_field(SIGNALLED, 1) == 0
    }

    fn field(&self, shift: u32) -> u16 {
        (self.header.load(SeqCst) >> shift) as u16
    }

    /// Sets a field and returns its old value. The other end may be writing other fields.
    fn set_field(&self, shift: u32, value: u16) -> u16 {
        let change = |word: u64| word & !(0xffff << shift) | u64::from(value) << shift;
        (self.header.update(SeqCst, SeqCst, change) >> shift) as u16
    }
}
