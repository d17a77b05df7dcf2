//! Ranges of addresses.

use std::ops::Range;

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Whether every one of `addresses` is in one of `ranges`.
pub fn covered(addresses: &Range<u64>, ranges: impl Iterator<Item = Range<u64>>) -> bool {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.start);
    let reach =
        |so_far: u64, range: &Range<u64>| if range.contains(&so_far) { range.end } else { so_far };
    ranges.iter().fold(addresses.start, reach) >= addresses.end
}

/// What is left of `ranges` outside all of `holes`, in order.
pub fn without(ranges: &[Range<u64>], holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let cut = |ranges: Vec<Range<u64>>, hole: &Range<u64>| {
        let sides = |r: Range<u64>| [r.start..r.end.min(hole.start), r.start.max(hole.end)..r.end];
        ranges.into_iter().flat_map(sides).filter(|side| !side.is_empty()).collect()
    };
    let mut left = holes.iter().filter(|hole| !hole.is_empty()).fold(ranges.to_vec(), cut);
    left.sort_by_key(|range| range.start);
    left
}
