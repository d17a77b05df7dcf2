//! Keeps memory consistent while it is measured. `docs/design/consistency.md` explains the mechanisms.
//!
//! A [`Mechanism`] says when to lock and unlock. The fault handler's [`Locker`] holds all lock state
//! and acts on the MMU. Attest's [`Run`] reads the pages, and tells the locker how far it has come
//! by [`Call`]s.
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

pub use call::{BATCH, Begin, Call, FEW, Payload, Reply};
pub use frames::Group;
pub use locker::{Hardware, Ledger, Locker};
pub use mechanism::{LockAt, Mechanism, OnWrite, UnlockAt};
pub use run::{Page, Port, Run, Source};
pub use stores::{StoreHardware, Stores, Words};
