//! The files that users keep: keys, references and device files. `docs/formats.md` describes them.

mod device;
mod error;
mod io;
pub mod key;
mod reference;
pub mod typed;

pub use device::DeviceFile;
pub use error::FileError;
pub use io::{Visibility, create, read_text, read_toml, replace};
pub use reference::{Reference, Region, Symbol};
