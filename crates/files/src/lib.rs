//! The files that users keep: keys, references, device files and looks.
//!
//! `docs/formats.md` describes them.

mod coverage;
mod device;
mod error;
mod io;
pub mod key;
mod looks;
mod per_device;
mod reference;
pub mod sheet;
pub mod typed;

pub use coverage::{Coverage, Unmeasured};
pub use device::DeviceFile;
pub use error::FileError;
pub use io::{Visibility, create, read, read_text, read_toml, replace};
pub use looks::Looks;
pub use per_device::{OwnBytes, OwnDigests, Part};
pub use reference::{Reference, Region, Symbol};
