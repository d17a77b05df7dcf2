//! Works out which per-device bytes a device may hold.
//!
//! The values that were imported for one byte range form a chain, oldest first. Each value is
//! accepted until the device has been seen with a later one. A device therefore need not be
//! recalibrated at the very instant of the import.

use std::collections::BTreeSet;

use hydra_files::{PerDeviceDigests, PerDeviceRange, Reference};

use crate::model::GivenBytes;

/// How many past states of a device's bytes are recognised.
const MOST_STEPS: usize = 32;
/// How many mixtures of old and new values are recognised.
const MOST_MIXTURES: usize = 64;

/// One combination of values, with a value for each per-device byte range.
#[derive(Debug)]
pub struct DataChoice {
    /// The digests that these values change in the release's hash trees.
    pub digests: PerDeviceDigests,
    /// The [`GivenBytes::number`] of each value.
    pub numbers: Box<[i64]>,
    /// The highest of `numbers`.
    pub since: i64,
    /// The number of the first value that replaces one of these, or `i64::MAX` if none does.
    pub until: i64,
    /// Whether any of these values is [tentative](GivenBytes::is_tentative).
    is_tentative: bool,
}

/// Every combination that a device on one release may hold, or has held.
#[derive(Debug)]
pub struct DataChoices {
    /// The combinations, newest first. The list is empty if some byte range was never imported.
    pub all: Vec<DataChoice>,
    /// Whether some values were imported only for other releases, and are assumed to carry over.
    pub inherited: bool,
}

/// One value in a chain, and the number of the value that replaces it.
#[derive(Clone, Copy)]
struct Link<'a> {
    given: &'a GivenBytes,
    until: i64,
}

impl DataChoice {
    /// Returns whether a device that holds these values has left the earlier ones behind. It has
    /// not if they are a mixture of old and new, or if their trial may still fall back.
    pub fn ends_earlier_values(&self) -> bool {
        self.since < self.until && !self.is_tentative
    }
}

impl DataChoices {
    /// Builds the combinations from all values that a device was `given`, oldest first.
    pub fn new(reference: &Reference, given: &[GivenBytes]) -> Self {
        let release = hex::encode(reference.release());
        let chains: Vec<_> = reference.parts().map(|part| chain(part, given)).collect();
        let is_given = |part: &PerDeviceRange| {
            given.iter().any(|g| g.part == part.name && g.release == release)
        };
        let mut choices = Self { all: Vec::new(), inherited: !reference.parts().all(is_given) };
        if chains.iter().any(Vec::is_empty) {
            return choices;
        }

        let numbers: BTreeSet<_> = chains.iter().flatten().map(|link| link.given.number).collect();
        let steps = numbers.into_iter().rev();
        let whole = steps.take(MOST_STEPS).map(|number| {
            let at = |chain: &Vec<_>| chain.iter().copied().find(|link: &Link| number < link.until);
            chains.iter().filter_map(at).collect()
        });
        // A device need not change all its byte ranges at the same instant.
        let mixtures = chains.iter().fold(vec![Vec::new()], |mixtures: Vec<Vec<Link>>, chain| {
            let last_two = chain.iter().rev().take(2);
            let longer =
                last_two.flat_map(|link| mixtures.iter().map(|m| [&m[..], &[*link]].concat()));
            longer.take(MOST_MIXTURES).collect()
        });
        let mut tried = BTreeSet::new();
        for links in whole.chain(mixtures) {
            if !tried.insert(links.iter().map(|link| &link.given.bytes).collect::<Vec<_>>()) {
                continue;
            }
            let own = links.iter().map(|link| (link.given.part.clone(), link.given.bytes.clone()));
            choices.all.extend(reference.per_device_digests(&own.collect()).map(|digests| {
                DataChoice {
                    digests,
                    numbers: links.iter().map(|link| link.given.number).collect(),
                    since: links.iter().map(|link| link.given.number).max().unwrap_or(0),
                    until: links.iter().map(|link| link.until).min().unwrap_or(i64::MAX),
                    is_tentative: links.iter().any(|link| link.given.is_tentative),
                }
            }));
        }
        choices.all.shrink_to_fit();
        choices
    }
}

/// Returns the chain of values for one byte range. The chain runs through all releases, since a
/// device keeps its bytes when its image is updated.
fn chain<'a>(part: &PerDeviceRange, given: &'a [GivenBytes]) -> Vec<Link<'a>> {
    let mut links: Vec<_> =
        given.iter().filter(|g| g.part == part.name && g.bytes.len() == part.size()).collect();
    // Equal values in a row are one link. A tentative one gives way, since an import may settle it.
    links.dedup_by(|later, earlier| {
        let is_same = later.bytes == earlier.bytes;
        if is_same && earlier.is_tentative {
            *earlier = *later;
        }
        is_same
    });
    let ends = links.iter().skip(1).map(|next| next.number).chain([i64::MAX]);
    links.iter().zip(ends).map(|(given, until)| Link { given, until }).collect()
}
