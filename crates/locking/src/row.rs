//! The mechanisms.

use hydra_protocol::Lock;
use zerocopy::{Immutable, IntoBytes, TryFromBytes, Unaligned};

/// When frames are locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(u8)]
pub enum LockAt {
    /// All before the first is read.
    Start,
    /// Each as it is reached, and the rest at the request's pivot.
    Pivot,
    /// Each as it is reached.
    Reach,
}

/// When frames are unlocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(u8)]
pub enum UnlockAt {
    /// All after the last is read, or after the hold.
    End,
    /// Each once it has been read, but none before all have been locked.
    Read,
    /// All once they have been copied. One that did not fit waits until it has been read.
    Copy,
    /// As `Copy`, but in the end all are locked again and the copy is put back. One that did not
    /// fit stays locked throughout.
    CopyUntilRestore,
}

/// What a write to a locked frame does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(u8)]
pub enum OnWrite {
    /// What the image's [`hydra_manifest::Policy`] says.
    Policy,
    /// Saves the frame and proceeds. With no room to save it, the writer stalls.
    Save,
    /// Unlocks everything, spoils the run and proceeds.
    Flag,
    /// There is none, because the writers are suspended.
    Suspended,
}

/// A mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Row(pub LockAt, pub UnlockAt, pub OnWrite);

impl Row {
    /// The row of a mechanism. `none` has none.
    #[rustfmt::skip]
    pub const fn of(lock: Lock) -> Option<Self> {
        Some(match lock {
            Lock::None          => return None,
            Lock::Atomic        => Self(LockAt::Start, UnlockAt::End,              OnWrite::Suspended),
            Lock::All           => Self(LockAt::Start, UnlockAt::End,              OnWrite::Policy),
            Lock::Dec           => Self(LockAt::Start, UnlockAt::Read,             OnWrite::Policy),
            Lock::Inc           => Self(LockAt::Reach, UnlockAt::End,              OnWrite::Policy),
            Lock::Adaptive      => Self(LockAt::Pivot, UnlockAt::Read,             OnWrite::Policy),
            Lock::Copy          => Self(LockAt::Start, UnlockAt::Copy,             OnWrite::Policy),
            Lock::CopyLazy      => Self(LockAt::Start, UnlockAt::Read,             OnWrite::Save),
            Lock::CopyWriteback => Self(LockAt::Start, UnlockAt::CopyUntilRestore, OnWrite::Policy),
            Lock::Detect        => Self(LockAt::Start, UnlockAt::End,              OnWrite::Flag),
        })
    }

    pub(crate) fn copies_first(self) -> bool {
        matches!(self.1, UnlockAt::Copy | UnlockAt::CopyUntilRestore)
    }

    /// Whether a frame's bytes may have to come from the snapshot space.
    pub(crate) fn saves(self) -> bool {
        self.copies_first() || self.2 == OnWrite::Save
    }

    pub(crate) fn unlocks_once_read(self) -> bool {
        matches!(self.1, UnlockAt::Read | UnlockAt::Copy)
    }
}
