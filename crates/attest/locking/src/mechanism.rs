//! Each value of `--lock` as three choices: when to lock, when to unlock, and what a write does.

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

/// A way to keep memory consistent while it is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Mechanism {
    /// When frames are locked.
    pub lock_at: LockAt,
    /// When they are unlocked.
    pub unlock_at: UnlockAt,
    /// What a write does in between.
    pub on_write: OnWrite,
}

impl Mechanism {
    /// The mechanism that a request names. `none` has none.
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

    /// Whether a frame's bytes may have to come from the snapshot space.
    pub(crate) fn saves(self) -> bool {
        self.copies_first() || self.on_write == OnWrite::Save
    }

    pub(crate) fn unlocks_once_read(self) -> bool {
        matches!(self.unlock_at, UnlockAt::Read | UnlockAt::Copy)
    }
}
