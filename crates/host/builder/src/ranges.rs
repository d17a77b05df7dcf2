//! Does arithmetic on ranges of addresses and on pages.

use std::ops::Range;

use hydra_protocol::PAGE;

/// Returns the address of the page that holds `address`.
pub fn page_of(address: u64) -> u64 {
    address - address % PAGE as u64
}

/// Yields the address of each page that `range` touches.
pub fn pages_of(range: Range<u64>) -> impl Iterator<Item = u64> {
    (page_of(range.start)..range.end).step_by(PAGE)
}

/// Joins consecutive pages, given by their addresses in order, into ranges.
pub fn runs_of_pages(pages: &[u64]) -> Vec<Range<u64>> {
    joined(pages.iter().map(|page| *page..page + PAGE as u64))
}

/// Joins those of the sorted ranges that touch or overlap.
pub fn joined(runs: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut all = Vec::<Range<u64>>::new();
    for run in runs {
        match all.last_mut() {
            Some(last) if run.start <= last.end => last.end = run.end,
            _ => all.push(run),
        }
    }
    all
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Returns whether every one of `addresses` is in one of `ranges`.
pub fn covered(addresses: &Range<u64>, ranges: impl Iterator<Item = Range<u64>>) -> bool {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.start);
    let reach =
        |so_far: u64, range: &Range<u64>| if range.contains(&so_far) { range.end } else { so_far };
    ranges.iter().fold(addresses.start, reach) >= addresses.end
}

/// Returns what is left of `ranges` outside all of `holes`, in order.
pub fn without(ranges: &[Range<u64>], holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let cut = |ranges: Vec<Range<u64>>, hole: &Range<u64>| {
        let sides = |r: Range<u64>| [r.start..r.end.min(hole.start), r.start.max(hole.end)..r.end];
        ranges.into_iter().flat_map(sides).filter(|side| !side.is_empty()).collect()
    };
    let mut left = holes.iter().filter(|hole| !hole.is_empty()).fold(ranges.to_vec(), cut);
    left.sort_by_key(|range| range.start);
    left
}
