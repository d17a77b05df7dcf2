//! Which own bytes a device may hold.
//!
//! Those that were given for a part form a chain. Each link passes until the device has been seen
//! with a later one, so that a recalibration need not happen at the instant of its import.

use std::collections::BTreeSet;

use hydra_files::{OwnDigests, Part, Reference};

use crate::model::GivenBytes;

/// How far back old bytes are recognised, and how many mixtures of old and new ones are.
const MOST_STEPS: usize = 32;
const MOST_MIXTURES: usize = 64;

/// One link for each part.
#[derive(Debug)]
pub struct DataChoice {
    /// What they change in the release's trees.
    pub digests: OwnDigests,
    /// Their numbers.
    pub numbers: Box<[i64]>,
    /// The number of the latest of them.
    pub since: i64,
    /// The number of the first bytes that replace one of them, or the highest number there is.
    pub until: i64,
}

/// All that a device on one release could rightly hold, or has held.
#[derive(Debug)]
pub struct DataChoices {
    /// The newest first. There is none if some part was never given.
    pub all: Vec<DataChoice>,
    /// Whether some bytes were given only for other releases, and are assumed to go on.
    pub inherited: bool,
}

#[derive(Clone, Copy)]
struct Link<'a> {
    given: &'a GivenBytes,
    until: i64,
}

impl DataChoice {
    /// Whether it was the latest at some time. A mixture of old and new bytes never was.
    pub fn is_whole(&self) -> bool {
        self.since < self.until
    }
}

impl DataChoices {
    /// From all that a device was `given`, the oldest first.
    pub fn new(reference: &Reference, given: &[GivenBytes]) -> Self {
        let release = hex::encode(reference.release());
        let chains: Vec<_> = reference.parts().map(|part| chain(part, given)).collect();
        let is_given =
            |part: &Part| given.iter().any(|g| g.part == part.name && g.release == release);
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
        // Parts need not change at the same instant.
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
            choices.all.extend(reference.own_digests(&own.collect()).map(|digests| DataChoice {
                digests,
                numbers: links.iter().map(|link| link.given.number).collect(),
                since: links.iter().map(|link| link.given.number).max().unwrap_or(0),
                until: links.iter().map(|link| link.until).min().unwrap_or(i64::MAX),
            }));
        }
        choices.all.shrink_to_fit();
        choices
    }
}

/// It runs through all releases, since a device keeps its bytes when its image is updated.
fn chain<'a>(part: &Part, given: &'a [GivenBytes]) -> Vec<Link<'a>> {
    let mut links: Vec<_> =
        given.iter().filter(|g| g.part == part.name && g.bytes.len() == part.size()).collect();
    links.dedup_by(|later, earlier| later.bytes == earlier.bytes);
    let ends = links.iter().skip(1).map(|next| next.number).chain([i64::MAX]);
    links.iter().zip(ends).map(|(given, until)| Link { given, until }).collect()
}
