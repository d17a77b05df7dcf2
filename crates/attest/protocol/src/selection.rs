//! Works out which bytes a request selects.

use core::ops::Range;

use crate::RefusalCause;

pub const MAX_REGIONS: usize = u128::BITS as usize;

/// What to measure. Regions are numbered as the reference lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selection {
    /// Whole regions, in order of number.
    Regions(RegionSet),
    /// The addresses `start..end` of one region, as the measured domain sees them.
    Range { region: u8, start: u64, end: u64 },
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
    /// Returns the region's addresses in the measured domain.
    fn bounds(&self) -> Range<u64>;

    /// Returns the size of the region's frames: the pages, small or large, that the MMU locks.
    fn frame_size(&self) -> usize;
}

/// A run of bytes inside one region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub region: usize,
    /// Offsets from the region's start.
    pub offsets: Range<usize>,
}

impl Extent {
    /// Returns the frames that the extent touches, counted from the region's start.
    pub fn frames(&self, frame_size: usize) -> Range<usize> {
        self.offsets.start / frame_size..self.offsets.end.div_ceil(frame_size)
    }

    /// Returns the part of the extent that lies in these frames.
    pub fn within(&self, frames: Range<usize>, frame_size: usize) -> Self {
        let start = self.offsets.start.max(frames.start * frame_size);
        Self { region: self.region, offsets: start..self.offsets.end.min(frames.end * frame_size) }
    }
}

impl Selection {
    /// Checks the selection against `regions`, and returns the selected bytes in order of address.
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
