//! What a release's measurements cover, and what they leave out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

/// Memory that no request can measure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmeasured {
    pub pd: String,
    /// A word or two for the memory, such as `stack`.
    pub what: String,
}

/// The limits of a release's measurements. Regions are given by their numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Coverage {
    /// Memory that can be run and is not measured. Every verdict shows it.
    pub unmeasured_code: Vec<Unmeasured>,
    /// The names of the memory regions, as opposed to parts of programs, that are not measured.
    pub unmeasured_regions: BTreeSet<String>,
    /// The regions that can be written, but neither locked nor tracked.
    pub unlocked: BTreeSet<usize>,
    /// The regions that nobody declared, and that are measured by default.
    pub by_default: BTreeSet<usize>,
    /// The domains that drive or steer DMA, and so can change any memory unseen. References up to
    /// release 0.1.1 list none.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub trusted_for_dma: BTreeSet<String>,
    /// The checks that the user has turned off, such as `writes to trim`. Verdicts show them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub opted_out: Vec<Unmeasured>,
    /// Whether the device sees every domain's crash, and can say where the latest was. Devices up
    /// to release 0.1.1 count only the crashes of the fault handler's children.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_crash_log: bool,
    /// For each domain, the regions that it maps but that are listed under another domain.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shared: BTreeMap<String, BTreeSet<usize>>,
}

impl Coverage {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Unmeasured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.what, self.pd)
    }
}
