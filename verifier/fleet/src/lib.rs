//! Watches many devices, and keeps what it learns. `docs/guides/fleet.md` is the manual.
//!
//! Each layer uses only those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | [`model`] | the plain data: devices, releases, verdicts, events |
//! | [`rules`] | pure functions from state, an outcome or a command, and the time, to new state, events and alerts |
//! | [`store`] | the interface to a database, and SQLite and PostgreSQL behind it |
//! | [`Fleet`] | loads state, applies a rule and stores the result, in one transaction |
//! | [`import`], [`watch`] | enrolment from files; the service, with its page and its API |
//!
//! ```no_run
//! use hydra_fleet::{Database, model::Filter};
//!
//! let mut fleet = Database::new("fleet.db", None)?.open()?;
//! for device in fleet.read(|view| view.fleet_status(&Filter::default()))?.devices {
//!     println!("{} is {}", device.id, device.verdict);
//! }
//! # anyhow::Ok(())
//! ```

mod action;
mod alerts;
mod clock;
mod database;
mod edit;
mod encryption;
mod examine;
mod handle;
mod health;
pub mod import;
mod jobs;
mod migration;
pub mod model;
pub mod pem;
mod recording;
mod replay;
mod restore;
mod rollouts;
pub mod rules;
pub mod secrets;
#[cfg(test)]
mod simulation;
pub mod store;
mod sync;
pub mod token;
mod vaults;
mod view;
pub mod watch;
mod web;
mod worker;

pub use action::{Acted, Action, Command, Selection, Skipped};
pub use database::Database;
pub use edit::{Edit, ReferenceFile};
pub use handle::Fleet;
pub use jobs::{JobRequest, JobResult, QueuedJobs, SignedRelease};
pub use migration::Migrated;
pub use replay::Replayed;
pub use restore::Restored;
pub use view::{HistoryQuery, UnknownDevice, View};
