//! Copies frames between the virtualisers' buffers and net's rings.
//!
//! The receive buffers hold every client's traffic, and a returned offset steers the network card's
//! DMA. The net domain is untrusted, so it gets only a frame's bytes and length.

use core::ops::{Range, RangeInclusive};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hydra_ring::{FRAME_BYTES, FrameRing};

use crate::{BUFFER_BYTES, Buffer, Queue};

/// How many frames can wait to be sent. Attest answers one request at a time.
pub const SEND_BUFFERS: u16 = 32;

/// The valid frame lengths: an Ethernet header, and up to 1,500 bytes of payload.
const LENGTHS: RangeInclusive<usize> = 14..=1514;

const WORD: usize = size_of::<u64>();

/// The connection to one virtualiser.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    /// The buffers that hold no frame.
    pub free: Queue<'a>,
    /// The buffers that hold a frame.
    pub active: Queue<'a>,
    pub data: &'a [AtomicU64],
}

/// The domains that must be notified after a step.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Wake {
    /// Net has frames to read.
    pub net: bool,
    /// The receive virtualiser waits for its buffers.
    pub receive: bool,
    /// The transmit virtualiser waits for frames.
    pub transmit: bool,
}

/// The client's side of both virtualisers.
pub struct Copier<'a> {
    receive: Port<'a>,
    transmit: Port<'a>,
    received: FrameRing<'a>,
    to_send: FrameRing<'a>,
    /// The numbers of the transmit buffers that have never been used.
    unused: Range<u16>,
    /// The offset of a transmit buffer that waits for a frame.
    spare: Option<u64>,
    frame: [u8; FRAME_BYTES],
}

impl<'a> Copier<'a> {
    /// Passes frames from `receive` to `received`, and from `to_send` to `transmit`.
    pub fn new(
        (receive, received): (Port<'a>, FrameRing<'a>),
        (to_send, transmit): (FrameRing<'a>, Port<'a>),
    ) -> Self {
        let unused = 0..SEND_BUFFERS;
        Self { receive, transmit, received, to_send, unused, spare: None, frame: [0; _] }
    }

    /// Moves one frame each way, so that a flood in one direction cannot block the other. Returns
    /// `None` if nothing can move until the next notification.
    pub fn step(&mut self) -> Option<Wake> {
        let received = self.receive();
        let sent = self.send();
        (received.is_some() || sent.is_some()).then(|| Wake {
            net: received == Some(true),
            receive: received.is_some() && self.receive.free.take_signal_request(),
            transmit: sent == Some(true) && self.transmit.active.take_signal_request(),
        })
    }

    /// Returns whether net got the next frame, or `None` if there is no frame. The buffer is given
    /// back either way, because all clients share the receive buffers.
    fn receive(&mut self) -> Option<bool> {
        let buffer = self.receive.active.pop()?;
        let words = self.receive.words(buffer).filter(|_| !self.received.is_full());
        let passed = words.is_some_and(|words| {
            for (to, word) in self.frame.as_chunks_mut().0.iter_mut().zip(words) {
                *to = word.load(Relaxed).to_le_bytes();
            }
            self.received.push(0, &self.frame[..buffer.length.into()])
        });
        self.receive.free.push(buffer);
        Some(passed)
    }

    /// Returns whether net's next frame was sent, or `None` if there is no frame or no free buffer.
    fn send(&mut self) -> Option<bool> {
        let offset = self.spare.or_else(|| self.free_buffer())?;
        self.spare = Some(offset);
        let (_, frame) = self.to_send.pop(&mut self.frame)?;
        let buffer = Buffer { offset, length: frame.len() as u16 };
        let words = self.transmit.words(buffer).filter(|_| LENGTHS.contains(&frame.len()));
        let Some(words) = words else { return Some(false) };
        for (word, bytes) in words.iter().zip(self.frame.as_chunks().0) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        self.spare = None;
        Some(self.transmit.active.push(buffer))
    }

    fn free_buffer(&mut self) -> Option<u64> {
        let unused = self.unused.next().map(|number| u64::from(number) * BUFFER_BYTES as u64);
        unused.or_else(|| Some(self.transmit.free.pop()?.offset))
    }
}

impl<'a> Port<'a> {
    /// Returns the words of a buffer's frame, if it lies in the region and fits in a ring.
    fn words(&self, Buffer { offset, length }: Buffer) -> Option<&'a [AtomicU64]> {
        let length = Some(usize::from(length)).filter(|length| *length <= FRAME_BYTES)?;
        self.data.get(offset as usize / WORD..)?.get(..length.div_ceil(WORD))
    }
}
