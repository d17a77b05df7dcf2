//! The messages, keys and measurement that device and verifier share.
//!
//! `docs/protocol.md` is the specification.
#![no_std]

mod codes;
mod keys;
mod messages;
mod query;
mod sealed;

pub use codes::{Cause, Fault, Lock, Platform};
pub use hydra_boot_id::BootId;
pub use hydra_mac::{Algorithm, Mac, Output};
pub use keys::{Authentic, DeviceKey, Keys};
pub use messages::{Health, Hello, Nonce, Refusal, ReleaseId, Report, Request, Welcome};
pub use query::{Bounds, Extent, MAX_REGIONS, Query, RegionSet, Selection};
pub use sealed::{Datagram, MAX_DATAGRAM, Message, Sealed, Tag};

/// The UDP port that a device listens on unless its image says otherwise.
pub const DEFAULT_PORT: u16 = 7878;

/// Bytes in a page, the unit in which regions are laid out and read.
pub const PAGE: usize = 4096;
