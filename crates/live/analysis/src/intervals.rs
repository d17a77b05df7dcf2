//! Collects the sets of values that the tables refer to, and stores each set once.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use hydra_manifest::live::{Interval, Slice};

/// A set of values, as inclusive ranges in any order.
pub type Values = Vec<RangeInclusive<u64>>;

#[derive(Default)]
pub struct Intervals {
    table: Vec<Interval>,
    known: BTreeMap<Vec<(u64, u64)>, Slice>,
}

impl Intervals {
    /// Returns the place of a set in the table.
    pub fn add(&mut self, values: impl IntoIterator<Item = RangeInclusive<u64>>) -> Slice {
        *self.known.entry(joined(values)).or_insert_with_key(|set| {
            let first = self.table.len() as u32;
            self.table.extend(set.iter().map(|&(low, high)| Interval { low, high }));
            Slice { first, count: set.len() as u32 }
        })
    }

    pub fn into_table(self) -> Vec<Interval> {
        self.table
    }
}

/// Sorts ranges, and joins those that touch.
pub fn joined(values: impl IntoIterator<Item = RangeInclusive<u64>>) -> Vec<(u64, u64)> {
    let mut set = Vec::from_iter(values.into_iter().map(RangeInclusive::into_inner));
    set.sort_unstable();
    set.dedup_by(|(low, high), (_, end)| {
        let touches = *low <= end.saturating_add(1);
        if touches {
            *end = *high.max(end);
        }
        touches
    });
    set
}

/// Returns all values that lie in none of the ranges.
pub fn complement(values: impl IntoIterator<Item = RangeInclusive<u64>>) -> Values {
    let mut rest = Vec::new();
    let mut from = Some(0);
    for (low, high) in joined(values) {
        rest.extend(from.filter(|from| *from < low).map(|from| from..=low - 1));
        from = high.checked_add(1);
    }
    rest.extend(from.map(|from| from..=u64::MAX));
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_are_joined_stored_once_and_inverted() {
        let mut intervals = Intervals::default();
        let first = intervals.add([9..=9, 1..=3, 4..=5, 2..=2]);
        assert_eq!(intervals.add([1..=5, 9..=9]), first);
        assert_eq!(intervals.into_table(), [Interval { low: 1, high: 5 }, Interval::point(9)]);
        assert_eq!(complement([0..=0, 5..=u64::MAX]), [1..=4]);
        assert_eq!(complement([7..=7]), [0..=6, 8..=u64::MAX]);
    }
}
