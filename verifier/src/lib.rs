//! Asks a HYDRA device whether it runs what was shipped.
//!
//! ```no_run
//! use std::time::Duration;
//! use hydra_verifier::{Device, Looks, Query, Verdict, select};
//!
//! let device = Device::load("build/qemu_virt_aarch64/device.toml".as_ref())?;
//! let query = Query::new(select::regions(&device.reference, None, None)?);
//! let attestation = device.attest(query, &mut Looks::default(), Duration::from_secs(10))?;
//! assert_eq!(attestation.verdict(), Verdict::Trusted);
//! # Ok::<(), hydra_verifier::Error>(())
//! ```
//!
//! [`Session`] is the same exchange without I/O, for a program with its own sockets. [`Examiner`]
//! attests many devices at once, over any asynchronous [`Transport`].

mod appraisal;
mod backoff;
mod descent;
mod device;
mod examiner;
mod pinpoint;
pub mod select;
mod session;
mod transport;
mod udp;

pub use appraisal::{Attestation, Finding, Verdict};
pub use descent::Pages;
pub use device::Device;
pub use examiner::Examiner;
pub use hydra_files::{Looks, OwnDigests};
pub use hydra_protocol::{Algorithm, Lock, Platform, Query, Selection};
pub use session::{Answer, Session};
pub use transport::{Transport, exchange_id, greet};
pub use udp::resolve;

/// An attestation could not be attempted. What a device says or fails to say is never an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is missing or malformed.
    #[error(transparent)]
    File(#[from] hydra_files::FileError),
    /// The reference has no such memory, or the options do not go together.
    #[error("{0}")]
    Query(String),
    /// The host name has no address.
    #[error("cannot look up {host}: {source}; check the name, or give an IP address")]
    Lookup {
        /// The name.
        host: String,
        /// The resolver's complaint.
        source: std::io::Error,
    },
    /// This host's network stack failed.
    #[error("cannot use a UDP socket: {0}")]
    Socket(std::io::Error),
}
