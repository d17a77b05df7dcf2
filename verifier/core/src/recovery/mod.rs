//! Acts on a verdict: resets, heals, erases and updates a device. See `docs/guides/recovery.md`.
//!
//! A device's claim to have obeyed counts for nothing. Each operation ends with a measurement, and
//! its [`Effect`] is what that shows. An operation that destroys evidence also starts with one.

mod commands;
mod delta;
mod heal;
mod journal;
mod meter;
mod opcodes;
mod operation;
mod outcome;
mod prior_state;
mod run;
mod slots;
mod steps;
mod stop;
mod stream;
mod transfer;
mod update;

pub use commands::CommandSession;
pub use hydra_patch::Patch;
pub use journal::{Journal, Recording};
pub use opcodes::Opcodes;
pub use operation::{Expected, Operation, Progress, Timeouts, Update};
pub use outcome::{Effect, Outcome, PriorState};
pub use slots::slot_damage;
pub use steps::OperationRun;
pub(crate) use steps::{POLL, Step};
pub use stop::Stop;
