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
mod data;
mod device_index;
mod findings;
mod gathering;
mod jobs;
mod ledger;
pub mod outbox;
mod outcome;
mod passes;
mod record;
mod releases;
mod review;
mod secrets;
mod stages;
mod status;
#[cfg(test)]
mod tests;
mod transition;
mod verdict;

pub use backlog::Backlog;
pub use data::{DataChoice, DataChoices};
pub use device_index::{DeviceIndex, HORIZON_MS};
pub use gathering::Gathering;
pub use ledger::still_in_force;
pub use passes::FullPasses;
pub use record::Run;
pub use releases::{Admitted, Running};
pub use status::device_status;
pub use transition::Transition;
pub use verdict::cause_at;
