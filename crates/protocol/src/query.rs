//! What a request asks for, and which bytes that means.

use core::ops::Range;

use crate::{Algorithm, BootId, Cause, Lock, Nonce, Request};

/// The most attestable regions that an image can have.
pub const MAX_REGIONS: usize = u128::BITS as usize;

const SCOPE_REGIONS: u8 = 1;
const SCOPE_RANGE: u8 = 2;

/// The meaning of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// How to measure.
    pub mac: Algorithm,
    /// How to keep memory consistent meanwhile.
    pub lock: Lock,
    /// What to measure.
    pub selection: Selection,
}

/// What to measure. Regions are numbered as the reference lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selection {
    /// Whole regions, in order of number.
    Regions(RegionSet),
    /// Part of one region, by the target's own addresses.
    Range {
        /// The region's number.
        region: u8,
        /// The first address.
        start: u64,
        /// The address after the last.
        end: u64,
    },
}

/// A set of region numbers: bit `n` stands for region `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RegionSet(pub u128);

impl FromIterator<usize> for RegionSet {
    /// Numbers from [`MAX_REGIONS`] up name no region, and are left out.
    fn from_iter<I: IntoIterator<Item = usize>>(numbers: I) -> Self {
        Self(numbers.into_iter().filter(|n| *n < MAX_REGIONS).fold(0, |set, n| set | 1 << n))
    }
}

/// An attestable region, as far as the protocol cares.
pub trait Bounds {
    /// Its addresses in the target domain.
    fn bounds(&self) -> Range<u64>;
}

impl Bounds for Range<u64> {
    fn bounds(&self) -> Range<u64> {
        self.clone()
    }
}

/// A run of bytes inside one region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The region's number.
    pub region: usize,
    /// Offsets from the region's start.
    pub offsets: Range<usize>,
}

impl Selection {
    /// The selected bytes in the order of measurement, after checking them against `regions`.
    pub fn extents<R: Bounds>(
        self,
        regions: &[R],
    ) -> Result<impl Iterator<Item = Extent> + Clone, Cause> {
        let (RegionSet(set), wanted) = match self {
            Self::Regions(set) => (set, 0..u64::MAX),
            Self::Range { region, start, end } => {
                let region = usize::from(region);
                let bounds = regions.get(region).ok_or(Cause::UnknownRegion)?.bounds();
                if start >= end || start < bounds.start || end > bounds.end {
                    return Err(Cause::BadRange);
                }
                ([region].into_iter().collect(), start..end)
            }
        };
        if set.checked_ilog2().is_none_or(|highest| highest as usize >= regions.len()) {
            return Err(Cause::UnknownRegion);
        }
        let numbered = regions.iter().take(MAX_REGIONS).enumerate();
        Ok(numbered.filter(move |(n, _)| set >> n & 1 == 1).map(move |(region, bounds)| {
            let Range { start, end } = bounds.bounds();
            let offset = |address: u64| (address.max(start).min(end) - start) as usize;
            Extent { region, offsets: offset(wanted.start)..offset(wanted.end) }
        }))
    }
}

impl Request {
    /// A request for `query`, valid in one boot and shortly after one instant.
    pub fn new(query: Query, boot_id: BootId, timestamp_ns: u64, nonce: Nonce) -> Self {
        let (scope, region, selection) = match query.selection {
            Selection::Regions(RegionSet(set)) => {
                (SCOPE_REGIONS, 0, [(set >> u64::BITS) as u64, set as u64])
            }
            Selection::Range { region, start, end } => (SCOPE_RANGE, region, [start, end]),
        };
        Self {
            mac: query.mac as u8,
            lock: query.lock as u8,
            scope,
            region,
            timestamp_ns: timestamp_ns.into(),
            boot_id,
            nonce,
            selection: selection.map(Into::into),
            reserved: [0; _],
        }
    }

    /// What the request asks for, or `None` if any part of it is unknown.
    pub fn query(&self) -> Option<Query> {
        let [first, second] = self.selection.map(u64::from);
        let selection = match (self.scope, self.region) {
            (SCOPE_REGIONS, 0) => {
                Selection::Regions(RegionSet(u128::from(first) << u64::BITS | u128::from(second)))
            }
            (SCOPE_RANGE, region) => Selection::Range { region, start: first, end: second },
            _ => return None,
        };
        let (mac, lock) = (Algorithm::from_code(self.mac)?, Lock::from_code(self.lock)?);
        (self.reserved == [0; _]).then_some(Query { mac, lock, selection })
    }
}
