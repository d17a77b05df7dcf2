//! Where in a device something was found.

use std::ops::Range;

use hydra_files::Region;
use hydra_protocol::PAGE;
use serde::{Deserialize, Serialize};

/// A run of pages in a target domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Whether the search was cut short here, so that only some of these pages may be affected.
    #[serde(rename = "rough", default, skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
}

impl Pages {
    /// Describes some pages of a region, which are counted from its start.
    pub fn new(region: &Region, pages: &Range<usize>) -> Self {
        let [start, end] = [pages.start, pages.end].map(|page| region.start + (page * PAGE) as u64);
        let inside =
            region.symbols.iter().filter(|symbol| symbol.start < end && start < symbol.end);
        let symbols = inside.map(|symbol| symbol.name.clone()).collect();
        let pd = region.pd.clone();
        let region = region.name.clone();
        Self { pd, region, start, end, symbols, changed: Vec::new(), approximate: false }
    }

    /// Whether the two have a page in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.pd == other.pd && self.start < other.end && other.start < self.end
    }

    /// Whether it has all of the other's pages.
    pub fn contains(&self, other: &Self) -> bool {
        self.pd == other.pd && self.start <= other.start && other.end <= self.end
    }
}
