//! The fleet's decisions, as pure functions. Nothing here does I/O or reads a clock.
//!
//! A [`Transition`] takes a device's state and the moment, applies an outcome or an operator's
//! command, and holds the new state with its events and alerts. [`device_status`] works out a
//! verdict, which is never stored. The rules about releases are methods of
//! [`Policy`](super::model::Policy), and those about roll-outs are methods of
//! [`StagedRollout`](super::model::StagedRollout).

mod backlog;
mod before_command;
mod commands;
mod device_index;
mod findings;
mod full_passes;
mod jobs;
mod ledger;
pub mod outbox;
mod outcome;
mod per_device_bytes;
mod reboot_batch;
mod record;
mod releases;
mod review;
mod rollouts;
mod secrets;
mod status;
#[cfg(test)]
mod tests;
mod transition;
mod verdict;

pub use backlog::Backlog;
pub use device_index::{DeviceIndex, HORIZON_MS};
pub use full_passes::FullPasses;
pub use ledger::still_in_force;
pub use per_device_bytes::{DataChoice, DataChoices};
pub use reboot_batch::RebootBatch;
pub use record::Run;
pub use releases::{Admitted, Running};
pub use status::device_status;
pub use transition::Transition;
pub use verdict::cause_at;
