//! Asks a HYDRA device whether it runs what was shipped.
//!
//! ```no_run
//! use std::time::Duration;
//! use hydra_verifier::{Device, WriteCursor, Query, Verdict, select};
//!
//! let device = Device::load("build/qemu_virt_aarch64/device.toml".as_ref())?;
//! let query = Query::new(select::regions(&device.reference, None, None)?);
//! let attestation = device.attest(query, &mut WriteCursor::default(), Duration::from_secs(10))?;
//! assert_eq!(attestation.verdict(), Verdict::Trusted);
//! # Ok::<(), hydra_verifier::Error>(())
//! ```
//!
//! [`Session`] is the same exchange without I/O, for a program with its own sockets. [`Examiner`]
//! attests many devices at once, over any asynchronous [`Transport`].
//!
//! [`policy`] is the one function that turns evidence into a verdict, for all of these.
//!
//! [`recovery`] acts on a verdict: it resets, heals, erases and updates a device. [`vault`] fetches
//! and appraises signed evidence, and delivers secrets.
//!
//! With the feature `fleet`, the module of that name watches many devices and keeps their history.

mod assumptions;
mod attestation;
mod backoff;
pub mod bench;
mod device;
mod error;
mod examiner;
pub mod explain;
mod finding;
#[cfg(feature = "fleet")]
pub mod fleet;
mod pages;
pub mod policy;
pub mod recovery;
pub mod replicas;
pub mod select;
mod session;
pub mod summary;
pub mod text;
mod transport;
mod udp;
pub mod vault;

pub use assumptions::Assumptions;
pub use attestation::Attestation;
pub use device::Device;
pub use error::Error;
pub use examiner::Examiner;
pub use finding::{Finding, Verdict};
pub use hydra_files::{OwnDigests, WriteCursor};
pub use hydra_protocol::{Algorithm, Lock, Platform, Query, Selection};
pub use pages::Pages;
pub use session::{Answer, Session};
pub use transport::{Transport, exchange_id, greet};
pub use udp::resolve;

/// The first release's name for [`WriteCursor`].
#[deprecated(note = "renamed to `WriteCursor`")]
pub type Looks = WriteCursor;
