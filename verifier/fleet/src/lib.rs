//! Watches many devices, and keeps what it learns. This crate runs on the verifier's host, where
//! the `hydra-verifier` command uses it.
//!
//! A [`Database`] names a fleet and opens it as a [`Fleet`], whose transactions apply the [`rules`]
//! to the [`model`] in the [`store`]. [`watch`] is the service that attests the devices.
//! `docs/design/fleet.md` explains the layers, and `docs/guides/fleet.md` is the user's guide.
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
