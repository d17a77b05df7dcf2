//! Fuzz targets, which run on the host. Each takes any bytes, and panics if they break a property
//! of the code that reads them.
//!
//! `make test` feeds the targets seeded mutations, and `make fuzz` runs libFuzzer on them.

mod files;
mod images;
mod messages;
mod rings;
mod segments;
mod token;
mod vault;

use zerocopy::{FromBytes, IntoBytes};

pub struct Target {
    /// The name for `make fuzz TARGETS=`.
    pub name: &'static str,
    /// Checks one input, and returns whether the code accepted it.
    pub check: fn(&[u8]) -> bool,
    /// Returns inputs that the code accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// The last three targets need seL4's SDK, and the programs that `make test` builds with it.
pub const TARGETS: [Target; 12] = [
    Target { name: "requests", check: messages::requests, seeds: messages::request_seeds },
    Target { name: "replies", check: messages::replies, seeds: patch_seeds },
    Target { name: "rings", check: rings::check, seeds: rings::seeds },
    Target { name: "segments", check: segments::check, seeds: segments::seeds },
    Target { name: "vault", check: vault::check, seeds: vault::seeds },
    Target { name: "token", check: token::check, seeds: token::seeds },
    Target { name: "records", check: files::records, seeds: files::record_seeds },
    Target { name: "reference", check: files::reference, seeds: files::reference_seeds },
    Target { name: "text", check: files::text, seeds: files::text_seeds },
    Target { name: "image", check: images::image, seeds: patch_seeds },
    Target { name: "elf", check: images::elf, seeds: patch_seeds },
    Target { name: "description", check: images::description, seeds: images::description_seeds },
];

/// Returns the target with this name, or panics with the list of names.
pub fn target(name: &str) -> &'static Target {
    let names = TARGETS.map(|target| target.name);
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("choose from {names:?}"))
}

/// Takes a value from the front of an input, with zeros for what is missing.
fn take<T: FromBytes + IntoBytes>(input: &mut &[u8]) -> T {
    let mut value = T::new_zeroed();
    let head = input.split_off(..size_of::<T>().min(input.len())).unwrap_or_default();
    value.as_mut_bytes()[..head.len()].copy_from_slice(head);
    value
}

/// Reads an input as patches, for data that is too large or too dependent on a key to be an input
/// itself. Each patch is an offset below `length`, and the bits to flip there.
fn patches(input: &[u8], length: usize) -> impl Iterator<Item = (usize, u8)> + Clone {
    let patch = move |&[a, b, c, bits]: &[u8; 4]| {
        (u32::from_le_bytes([a, b, c, 0]) as usize % length, bits)
    };
    input.as_chunks().0.iter().map(patch)
}

fn patch_seeds() -> Vec<Vec<u8>> {
    vec![vec![0; 4], vec![0; 16], vec![0; 128]]
}
