//! Makes and applies the patches that turn one release's image into the next.
//!
//! As in `bsdiff`, a patch copies ranges of the old image, corrects single bytes in them, and
//! inserts new bytes. Unlike `bsdiff`'s, it can be applied in fixed memory, and from any batch on:
//!
//! - The new image is cut into batches, and a *record* never spans two of them.
//! - The records of one or more batches make a *segment*, which is an XZ stream of its own.
//!
//! A patch proves nothing, because the device checks the finished image against its signature.
//! `docs/reference/protocol.md` has the format.
#![cfg_attr(not(feature = "encoder"), no_std)]

mod decoder;
#[cfg(feature = "encoder")]
mod encoder;
#[cfg(feature = "encoder")]
mod matcher;
mod reader;

pub use decoder::Assembly;
#[cfg(feature = "encoder")]
pub use encoder::{Patch, Segment};
pub use reader::{Dictionary, Malformed, Reader};

/// The bytes of the new image that are assembled and written together.
pub const BATCH: usize = 256 << 10;

/// The most bytes in a segment. One batch fits, even if compressing it makes it longer.
pub const SEGMENT: usize = BATCH + 4096;

/// The most bytes of records that a segment unpacks to. A device unpacks a segment again for each
/// command, so this bounds that work.
const RECORDS: usize = 1 << 20;

/// The size of LZMA's dictionary.
const DICTIONARY: usize = 256 << 10;
