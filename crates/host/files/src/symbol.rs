//! The symbols of a release, which turn addresses into names.

use serde::{Deserialize, Serialize};

/// A function or object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    /// The demangled name.
    pub name: String,
    pub start: u64,
    /// The address just past the symbol.
    pub end: u64,
}

impl Symbol {
    /// Returns the name of the smallest of `symbols` that contains `address`.
    pub(crate) fn name_at<'a>(
        symbols: impl Iterator<Item = &'a Self>,
        address: u64,
    ) -> Option<&'a str> {
        let around = symbols.filter(|symbol| (symbol.start..symbol.end).contains(&address));
        around.min_by_key(|symbol| symbol.end - symbol.start).map(|symbol| symbol.name.as_str())
    }
}
