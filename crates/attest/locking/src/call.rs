//! What attest and the fault handler say to each other. Each call is a bounded amount of work.

use core::ops::Range;

use hydra_protocol::Consistency;
use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::Mechanism;

/// The most pages that attest copies between two calls. A call costs as much as `gmac` over a page.
pub const BATCH: usize = 96;

/// The most frames that one [`Call::Lock`] locks, or one [`Reply::Saved`] tells of.
pub const FEW: usize = 16;

/// The bytes that go with a message's label.
pub type Payload = [u8; size_of::<Consistency>()];

/// Starts a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Begin {
    /// The mechanism.
    pub mechanism: Mechanism,
    /// Bit `n` selects region `n`.
    pub regions: U128,
    /// Of their frames, only those from the first of these numbers up to the second.
    pub frames: [U32; 2],
    /// How long to hold the locks after the run.
    pub hold_ns: U64,
}

/// From attest. Frames go by their numbers through all regions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Start a run.
    Begin(Begin),
    /// Lock these frames.
    Lock(Range<usize>),
    /// Work towards having all frames locked, and copied if the mechanism copies.
    Freeze,
    /// Hand over some of the frames written before the freeze.
    Collect,
    /// Say which of these frames have been saved. If they are `done` with, those that the reply
    /// covers may be unlocked.
    Check {
        /// The frames.
        frames: Range<usize>,
        /// Whether attest has read them to the end.
        done: bool,
    },
    /// Work towards the end of the run.
    Finish,
    /// End the hold.
    Unlock,
}

/// From the fault handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// It is done.
    Done,
    /// Repeat the call.
    Again,
    /// A hold is in the way, or a write has ended the run.
    Refused,
    /// No frame before `first` has been saved. The rest of the call's frames have to be asked about again.
    Saved {
        /// The first that has. If none has, the reply is [`Reply::Done`].
        first: usize,
        /// For each frame from there, zero or one more than its first page in the snapshot space.
        slots: [u16; FEW],
    },
    /// Frame `first + n` was written if bit `n` is set.
    Written {
        /// The frame of bit zero.
        first: usize,
        /// The bits.
        bits: u64,
    },
    /// The run is over.
    Ended(Consistency),
}

#[derive(TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Saved {
    first: usize,
    slots: [u16; FEW],
}

impl Call {
    /// A label above zero, and a payload.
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

    /// Undoes [`Self::encode`].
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
    /// A label and a payload.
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

    /// Undoes [`Self::encode`]. What makes no sense is a refusal.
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

fn pack<T: IntoBytes + Immutable>(value: &T) -> Payload {
    const { assert!(size_of::<T>() <= size_of::<Payload>()) };
    let mut payload = [0; _];
    payload[..size_of::<T>()].copy_from_slice(value.as_bytes());
    payload
}

fn unpack<T: TryFromBytes>(payload: &Payload) -> Option<T> {
    T::try_read_from_prefix(payload).ok().map(|(value, _)| value)
}
