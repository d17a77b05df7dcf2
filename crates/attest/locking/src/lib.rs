//! Keeps memory consistent while it is measured, as `docs/design/consistency.md` explains.
//!
//! A [`Mechanism`] says when to lock and unlock. The [`Locker`] runs in the fault handler, holds
//! all lock state and acts on the MMU. A [`Run`] runs in attest, reads the pages, and tells the
//! locker by [`Call`]s how far it has come. The simulator runs both halves on the host.
//!
//! Each run has one *freeze*: the instant at which all its unread frames become locked.
//!
//! Every attestable frame starts *closed*: write-protected in all its writers. A write to a closed
//! frame traps, and if the frame is not *locked* the locker opens it and notes it as written. So
//! locking costs a system call only for frames written since the last time, and unlocking none.
//!
//! A frame that holds both tracked symbols and variables is never left open. [`Stores`] lets one
//! store at a time through to it.
#![no_std]

mod call;
mod frames;
mod locker;
mod mechanism;
mod run;
mod stores;

pub use call::{BATCH, Begin, Call, FRAMES_PER_CALL, Payload, Reply};
pub use frames::Group;
pub use locker::{Hardware, LockState, Locker};
pub use mechanism::{LockAt, Mechanism, OnWrite, UnlockAt};
pub use run::{Page, Port, Run, Source};
pub use stores::{StoreHardware, Stores, Words};
