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

pub mod attestation_result;
mod clock;
mod database;
pub mod import;
pub mod model;
pub mod pem;
pub mod rules;
mod service;
#[cfg(test)]
mod simulation;
pub mod store;
mod sync;
mod transaction;
pub mod watch;
mod web;
mod workflows;

pub use database::{Database, Migrated, Replayed, Restored};
pub use service::credentials;
pub use transaction::{Edit, Fleet, HistoryQuery, ReferenceFile, UnknownDevice, View};
pub use workflows::actions::{Acted, Action, Command, Selection, Skipped};
pub use workflows::jobs::{JobRequest, JobResult, QueuedJobs, SignedRelease};
