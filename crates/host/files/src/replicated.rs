//! A release's replicated domains.

use serde::{Deserialize, Serialize};

use crate::Symbol;

/// A replicated domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replicated {
    /// Each copy's name. The first has the domain's own.
    pub copies: Vec<String>,
    /// The memory of one.
    pub bytes: u64,
    /// All functions, objects and regions of a copy, measured or not.
    pub symbols: Vec<Symbol>,
}

impl Replicated {
    /// The domain's name.
    pub fn name(&self) -> &str {
        self.copies.first().map_or("", String::as_str)
    }

    /// The name of the smallest thing at an address.
    pub fn symbol_at(&self, address: u64) -> Option<&str> {
        let around =
            self.symbols.iter().filter(|symbol| (symbol.start..symbol.end).contains(&address));
        around.min_by_key(|symbol| symbol.end - symbol.start).map(|symbol| symbol.name.as_str())
    }
}
