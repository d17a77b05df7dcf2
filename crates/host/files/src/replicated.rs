//! A release's replicated domains.

use serde::{Deserialize, Serialize};

use crate::Symbol;

/// A protection domain that runs as two or three copies under a voter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replicated {
    /// The name of each copy. The first copy has the domain's own name.
    pub copies: Vec<String>,
    /// The size of one copy's memory.
    pub bytes: u64,
    /// All functions, objects and regions of a copy, measured or not.
    pub symbols: Vec<Symbol>,
}

impl Replicated {
    pub fn name(&self) -> &str {
        self.copies.first().map_or("", String::as_str)
    }

    /// Returns the name of the smallest function, object or region at an address.
    pub fn symbol_at(&self, address: u64) -> Option<&str> {
        Symbol::name_at(self.symbols.iter(), address)
    }
}
