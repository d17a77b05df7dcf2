//! Which bytes a request means.

use core::ops::Range;

use crate::RefusalCause;

/// The most attestable regions that an image can have.
pub const MAX_REGIONS: usize = u128::BITS as usize;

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

    /// The size of its frames: the pages, small or large, that the MMU locks one by one.
    fn frame_size(&self) -> usize;
}

/// A run of bytes inside one region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The region's number.
    pub region: usize,
    /// Offsets from the region's start.
    pub offsets: Range<usize>,
}

impl Extent {
    /// The frames that it touches, counted from the region's start.
    pub fn frames(&self, frame_size: usize) -> Range<usize> {
        self.offsets.start / frame_size..self.offsets.end.div_ceil(frame_size)
    }

    /// The part of it that lies in these frames.
    pub fn within(&self, frames: Range<usize>, frame_size: usize) -> Self {
        let start = self.offsets.start.max(frames.start * frame_size);
        Self { region: self.region, offsets: start..self.offsets.end.min(frames.end * frame_size) }
    }
}

impl Selection {
    /// The selected bytes in order of address, after checking them against `regions`.
    pub fn extents<R: Bounds>(
        self,
        regions: &[R],
    ) -> Result<impl Iterator<Item = Extent> + Clone, RefusalCause> {
        let (RegionSet(set), wanted) = match self {
            Self::Regions(set) => (set, 0..u64::MAX),
            Self::Range { region, start, end } => {
                let region = usize::from(region);
                let bounds = regions.get(region).ok_or(RefusalCause::UnknownRegion)?.bounds();
                if start >= end || start < bounds.start || end > bounds.end {
                    return Err(RefusalCause::BadRange);
                }
                ([region].into_iter().collect(), start..end)
            }
        };
        if set.checked_ilog2().is_none_or(|highest| highest as usize >= regions.len()) {
            return Err(RefusalCause::UnknownRegion);
        }
        let numbered = regions.iter().take(MAX_REGIONS).enumerate();
        Ok(numbered.filter(move |(n, _)| set >> n & 1 == 1).map(move |(region, bounds)| {
            let Range { start, end } = bounds.bounds();
            let offset = |address: u64| (address.max(start).min(end) - start) as usize;
            Extent { region, offsets: offset(wanted.start)..offset(wanted.end) }
        }))
    }
}
