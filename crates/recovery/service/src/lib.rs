//! Resets, heals, erases and updates a device. The recovery domain and the simulator run this
//! service, and the host's tools share its formats. See `docs/guides/recovery.md` and `updates.md`.
//!
//! Attest passes on only authentic, fresh commands, so nothing here needs a key. Attest also waits
//! for each answer, so every command does a bounded amount of work.
//!
//! | Module | Job |
//! |---|---|
//! | [`commands`] | the opcodes, with their arguments and results |
//! | [`signed`] | the manifests of a release and of per-device bytes, and their signatures |
//! | [`card`] | the two slots on the card, and the state that U-Boot chooses by |
//! | `slots` | which slot this boot came from, and how a trial starts and ends |
//! | `memory` | healing and erasing |
//! | `admission` | which updates a card takes |
//! | `update`, `data`, `contents` | writing and checking a slot's image and per-device bytes |
//! | `patch` | making the new image from a patch and the running one |
//! | `stream` | staging the pieces that a verifier sends |
//! | [`Recovery`] | dispatches commands in sequence, and keeps the deadlines |
#![no_std]

mod admission;
pub mod card;
pub mod commands;
mod contents;
mod data;
mod machine;
mod memory;
mod patch;
mod retry;
mod service;
pub mod signed;
mod slots;
mod stream;
mod update;

pub use data::DataArea;
pub use machine::{Machine, Page};
pub use service::{Buffers, Recovery};
