//! The verifier's side of one device: attestation, appraisal, recovery and the vault.
//!
//! This crate runs on the operator's host, under the fleet and the `hydra-verifier` command.
//! Programs should depend on `hydra-verifier`, which re-exports all of it and has examples.

#![warn(missing_docs)]

mod assumptions;
mod attestation;
mod backoff;
pub mod bench;
mod device;
mod diagnosis;
mod error;
mod examiner;
pub mod explain;
mod pages;
pub mod policy;
pub mod recovery;
pub mod replicas;
pub mod select;
mod session;
pub mod summary;
pub mod text;
pub mod transport;
mod udp;
pub mod vault;

pub use assumptions::{Assumptions, LiveCoverage};
pub use attestation::Attestation;
pub use device::Device;
pub use diagnosis::{Diagnosis, Verdict};
pub use error::Error;
pub use examiner::Examiner;
pub use hydra_files::{Anomaly, Location, PerDeviceDigests, WriteCursor};
pub use hydra_protocol::{Algorithm, Lock, Platform, Query, Selection};
pub use pages::Pages;
pub use session::{Answer, Session};
pub use transport::{Transport, exchange_id, greet};
pub use udp::resolve_all;
