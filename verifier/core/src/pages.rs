//! Runs of pages, which say where in a device a difference or a write was found.

use std::ops::Range;

use hydra_files::{Anomaly, Reference, Region};
use hydra_protocol::PAGE;
use serde::{Deserialize, Serialize};

/// A run of adjacent pages in one region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pages {
    /// The protection domain that owns the region.
    pub pd: String,
    /// The region's name within that domain.
    pub region: String,
    /// The address of the first page, as the domain sees it.
    pub start: u64,
    /// The address just past the last page.
    pub end: u64,
    /// The functions and objects that lie in these pages.
    pub symbols: Vec<String>,
    /// The symbols that were shown to differ. Empty if there is only one, or time ran out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// Whether the search was cut short here, so that only some of these pages may be affected.
    #[serde(rename = "rough", default, skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
    /// An anomaly in the domain's live state. Such an entry stands for no pages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anomaly: Option<Box<Anomaly>>,
}

impl Pages {
    /// Describes some pages of a region, which are counted from its start.
    pub fn new(region: &Region, pages: &Range<usize>) -> Self {
        let [start, end] = [pages.start, pages.end].map(|page| region.start + (page * PAGE) as u64);
        let symbols = region.symbol_names(start..end).collect();
        let pd = region.pd.clone();
        let region = region.name.clone();
        Self {
            pd,
            region,
            start,
            end,
            symbols,
            changed: Vec::new(),
            approximate: false,
            anomaly: None,
        }
    }

    /// Describes an anomaly, so that it can go wherever changed pages go.
    pub fn of_anomaly(anomaly: &Anomaly) -> Self {
        let subject = Vec::from_iter(anomaly.subject().cloned());
        Self {
            pd: anomaly.domain.clone(),
            region: "live state".into(),
            start: 0,
            end: 0,
            symbols: subject.clone(),
            changed: subject,
            approximate: false,
            anomaly: Some(Box::new(anomaly.clone())),
        }
    }

    /// Returns the number of the pages' region in the reference that they were found with.
    pub(crate) fn region_number(&self, reference: &Reference) -> usize {
        let has_them = |region: &Region| region.pd == self.pd && region.name == self.region;
        reference.regions().iter().position(has_them).expect("the pages are from this reference")
    }

    /// Returns whether the two runs have a page in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.pd == other.pd && self.start < other.end && other.start < self.end
    }

    /// Returns whether this run includes every page of `other`, or is the same anomaly.
    pub fn contains(&self, other: &Self) -> bool {
        let instant = |pages: &Self| pages.anomaly.as_ref().map(|anomaly| anomaly.uptime_ms);
        self.pd == other.pd
            && instant(self) == instant(other)
            && self.start <= other.start
            && other.end <= self.end
    }
}
