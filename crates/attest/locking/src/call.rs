//! The calls from attest to the fault handler's locker. Each causes a bounded amount of work.

use core::ops::Range;

use hydra_protocol::{Consistency, pack};
use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::Mechanism;

/// The most pages that attest copies between two calls. A call costs as much as `gmac` over a page.
pub const BATCH: usize = 96;

/// The most frames that one [`Call::Lock`] locks, or that one [`Reply::Saved`] describes.
pub const FRAMES_PER_CALL: usize = 16;

pub type Payload = [u8; size_of::<Consistency>()];

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Begin {
    pub mechanism: Mechanism,
    /// Bit `n` selects region `n`.
    pub regions: U128,
    /// The range of frame numbers, start and end, to which the selected regions are limited.
    pub frames: [U32; 2],
    pub hold_ns: U64,
}

/// A call from attest. Frames are numbered consecutively through all regions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Start a run, unless an earlier run still holds its locks.
    Begin(Begin),
    /// Lock these frames, which attest is about to read before the freeze.
    Lock(Range<usize>),
    /// Do a slice of the freeze: lock all frames, and copy them if the mechanism copies.
    Freeze,
    /// Report some of the frames that were written before the freeze.
    Collect,
    /// Report which of these frames have been saved. If attest is `done` reading them, the frames
    /// that the reply covers may be unlocked.
    Check { frames: Range<usize>, done: bool },
    /// Do a slice of the work that ends the run.
    Finish,
    /// End the hold.
    Unlock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The call has been carried out.
    Done,
    /// A slice of the work is done, and attest must repeat the call.
    Again,
    /// A hold is in the way, or a write has ended the run.
    Refused,
    /// Describes [`FRAMES_PER_CALL`] frames. Attest must ask again about any frames after those.
    Saved {
        /// The first saved frame of the call. If none is saved, the reply is [`Reply::Done`].
        first: usize,
        /// For each frame, its first page in the snapshot space plus one, or zero if not saved.
        slots: [u16; FRAMES_PER_CALL],
    },
    /// Frame `first + n` was written if bit `n` is set.
    Written { first: usize, bits: u64 },
    /// The run is over, or has begun its hold.
    Ended(Consistency),
}

#[derive(TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Saved {
    first: usize,
    slots: [u16; FRAMES_PER_CALL],
}

impl Call {
    /// Returns a label and a payload. Label zero is never used: it asks for the crash log.
    pub fn encode(&self) -> (u64, Payload) {
        match self {
            Self::Begin(begin) => (1, pack(begin)),
            Self::Lock(frames) => (2, pack(&[frames.start, frames.end])),
            Self::Freeze => (3, [0; _]),
            Self::Collect => (4, [0; _]),
            Self::Check { frames, done } => (5, pack(&[frames.start, frames.end, (*done).into()])),
            Self::Finish => (6, [0; _]),
            Self::Unlock => (7, [0; _]),
        }
    }

    pub fn decode(label: u64, payload: &Payload) -> Option<Self> {
        let [start, end, done]: [usize; 3] = unpack(payload)?;
        Some(match label {
            1 => Self::Begin(unpack(payload)?),
            2 => Self::Lock(start..end),
            3 => Self::Freeze,
            4 => Self::Collect,
            5 => Self::Check { frames: start..end, done: done != 0 },
            6 => Self::Finish,
            7 => Self::Unlock,
            _ => return None,
        })
    }
}

impl Reply {
    pub fn encode(&self) -> (u64, Payload) {
        match self {
            Self::Refused => (0, [0; _]),
            Self::Done => (1, [0; _]),
            Self::Again => (2, [0; _]),
            Self::Saved { first, slots } => (3, pack(&Saved { first: *first, slots: *slots })),
            Self::Written { first, bits } => (4, pack(&[*first as u64, *bits])),
            Self::Ended(consistency) => (5, pack(consistency)),
        }
    }

    /// Undoes [`Self::encode`]. A malformed reply counts as a refusal.
    pub fn decode(label: u64, payload: &Payload) -> Self {
        let written = |[first, bits]: [u64; 2]| Self::Written { first: first as usize, bits };
        let reply = match label {
            1 => Some(Self::Done),
            2 => Some(Self::Again),
            3 => unpack(payload).map(|Saved { first, slots }| Self::Saved { first, slots }),
            4 => unpack(payload).map(written),
            5 => unpack(payload).map(Self::Ended),
            _ => None,
        };
        reply.unwrap_or(Self::Refused)
    }
}

fn unpack<T: TryFromBytes>(payload: &Payload) -> Option<T> {
    T::try_read_from_prefix(payload).ok().map(|(value, _)| value)
}
