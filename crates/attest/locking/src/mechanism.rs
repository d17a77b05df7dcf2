//! Defines each `--lock` by three choices: when to lock, when to unlock, and what a write does.

use hydra_protocol::Lock;
use zerocopy::{Immutable, IntoBytes, TryFromBytes, Unaligned};

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(u8)]
pub enum LockAt {
    /// All frames are locked before the first is read.
    Start,
    /// Frames are locked as they are reached, and all the rest at the request's pivot.
    Pivot,
    /// Each frame is locked as it is reached.
    Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(u8)]
pub enum UnlockAt {
    /// All frames are unlocked after the last is read, or after the hold.
    End,
    /// Each frame is unlocked once it has been read, but none before the freeze.
    Read,
    /// Frames are unlocked once all are copied. A frame that did not fit waits until it is read.
    Copy,
    /// As `Copy`, but at the end all frames are locked again and the copy is put back. A frame that
    /// did not fit in the snapshot space stays locked throughout.
    CopyUntilRestore,
}

/// What a write to a locked frame does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(u8)]
pub enum OnWrite {
    /// The image's [`hydra_manifest::Policy`] decides.
    Policy,
    /// The frame is saved, and the write proceeds. With no room to save it, the writer stalls.
    Save,
    /// The run ends as disturbed, and the write proceeds.
    Flag,
    /// No write can happen, because the writers are suspended.
    Suspended,
}

/// A way to keep memory consistent while it is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Mechanism {
    pub lock_at: LockAt,
    pub unlock_at: UnlockAt,
    pub on_write: OnWrite,
}

impl Mechanism {
    /// Returns the mechanism that a request names. `--lock none` has no mechanism.
    #[rustfmt::skip]
    pub const fn of(lock: Lock) -> Option<Self> {
        let (lock_at, unlock_at, on_write) = match lock {
            Lock::None          => return None,
            Lock::Atomic        => (LockAt::Start, UnlockAt::End,              OnWrite::Suspended),
            Lock::All           => (LockAt::Start, UnlockAt::End,              OnWrite::Policy),
            Lock::Dec           => (LockAt::Start, UnlockAt::Read,             OnWrite::Policy),
            Lock::Inc           => (LockAt::Reach, UnlockAt::End,              OnWrite::Policy),
            Lock::Adaptive      => (LockAt::Pivot, UnlockAt::Read,             OnWrite::Policy),
            Lock::Copy          => (LockAt::Start, UnlockAt::Copy,             OnWrite::Policy),
            Lock::CopyLazy      => (LockAt::Start, UnlockAt::Read,             OnWrite::Save),
            Lock::CopyWriteback => (LockAt::Start, UnlockAt::CopyUntilRestore, OnWrite::Policy),
            Lock::Detect        => (LockAt::Start, UnlockAt::End,              OnWrite::Flag),
        };
        Some(Self { lock_at, unlock_at, on_write })
    }

    pub(crate) fn copies_first(self) -> bool {
        matches!(self.unlock_at, UnlockAt::Copy | UnlockAt::CopyUntilRestore)
    }

    /// Returns whether a frame's bytes may have to be read from the snapshot space.
    pub(crate) fn saves(self) -> bool {
        self.copies_first() || self.on_write == OnWrite::Save
    }

    pub(crate) fn unlocks_once_read(self) -> bool {
        matches!(self.unlock_at, UnlockAt::Read | UnlockAt::Copy)
    }
}
