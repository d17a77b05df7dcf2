//! Where in a device something was found.

use std::ops::Range;

use hydra_files::Region;
use hydra_protocol::PAGE;
use serde::{Deserialize, Serialize};

/// A run of pages in a target domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pages {
    /// The domain.
    pub pd: String,
    /// The region.
    pub region: String,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The functions and objects that lie in these pages.
    pub symbols: Vec<String>,
    /// Those of them that were shown to differ, if there was a choice and the time to look.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
}

impl Pages {
    pub(crate) fn new(region: &Region, pages: &Range<usize>) -> Self {
        let [start, end] = [pages.start, pages.end].map(|page| region.start + (page * PAGE) as u64);
        let inside =
            region.symbols.iter().filter(|symbol| symbol.start < end && start < symbol.end);
        let symbols = inside.map(|symbol| symbol.name.clone()).collect();
        let (pd, region) = (region.pd.clone(), region.name.clone());
        Self { pd, region, start, end, symbols, changed: Vec::new() }
    }
}
