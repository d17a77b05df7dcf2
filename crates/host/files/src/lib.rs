//! The files that users keep: keys, references, device files and write cursors.
//!
//! This crate runs on the host. The image builder writes these files, and the verifier, the fleet
//! and the simulator read them. `docs/reference/formats.md` describes their formats.

mod anomaly;
mod coverage;
mod crash;
mod data_package;
mod device;
mod error;
mod healing;
mod inspected;
mod io;
pub mod key;
mod offers;
mod package;
mod per_device;
mod per_device_range;
mod reference;
mod replicated;
pub mod sheet;
mod symbol;
pub mod terminal;
pub mod typed;
mod vault;
mod write_cursor;

pub use anomaly::{Anomaly, Location};
pub use coverage::{Coverage, Unmeasured};
pub use crash::Crash;
pub use data_package::DataPackage;
pub use device::DeviceFile;
pub use error::FileError;
pub use inspected::{Inspected, Lines, ThreadCheck};
pub use io::{Visibility, check_memory, create, read, read_text, read_toml, replace, replace_all};
pub use offers::{Erasable, Offers, VaultClient, VaultOffer};
pub use package::Package;
pub use per_device::{PerDeviceBytes, PerDeviceDigests, part_files};
pub use per_device_range::PerDeviceRange;
pub use reference::{Reference, Region};
pub use replicated::Replicated;
pub use symbol::Symbol;
pub use write_cursor::WriteCursor;
