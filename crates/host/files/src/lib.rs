//! The files that users keep: keys, references, device files and write cursors.
//!
//! `docs/reference/formats.md` describes them.

mod coverage;
mod crash;
mod device;
mod error;
mod healing;
mod io;
pub mod key;
mod offers;
mod package;
mod part;
mod per_device;
mod reference;
mod replicated;
pub mod sheet;
mod symbol;
pub mod terminal;
pub mod typed;
mod vault;
mod write_cursor;

pub use coverage::{Coverage, Unmeasured};
pub use crash::Crash;
pub use device::DeviceFile;
pub use error::FileError;
pub use io::{Visibility, check_memory, create, read, read_text, read_toml, replace, replace_all};
pub use offers::{Erasable, Offers, VaultClient, VaultOffer};
pub use package::Package;
pub use part::Part;
pub use per_device::{OwnBytes, OwnDigests};
pub use reference::{Reference, Region};
pub use replicated::Replicated;
pub use symbol::Symbol;
pub use write_cursor::WriteCursor;
