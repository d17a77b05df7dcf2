//! Turns a user's rules for data into items.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use hydra_manifest::live::Item;

use super::dwarf::DebugInfo;
use super::places::{self, Place};
use crate::intervals::{Intervals, Values};
use crate::{Analysis, Binary};

/// The most bytes that one domain's rules can declare constant.
const MOST_CONSTANT_BYTES: u64 = 64 << 10;

pub struct Rule {
    /// The variable or field, such as `valve.alarms[*].threshold`.
    pub path: String,
    pub kind: RuleKind,
}

#[derive(PartialEq)]
pub enum RuleKind {
    /// The bytes do not change once `init` has returned.
    Constant,
    /// The integer lies in one of these ranges.
    Within(Vec<RangeInclusive<i128>>),
    /// The pointers here always lead to live objects of their type.
    Follow,
    /// The pointers here are not checked.
    Ignore,
}

/// A rule that cannot be applied, by its index.
#[derive(Debug)]
pub struct RuleError(pub usize, pub anyhow::Error);

/// Adds the items for a rule about values. Other rules add none.
pub fn add(
    rule: &Rule,
    binary: &Binary,
    info: &DebugInfo,
    analysis: &mut Analysis,
    intervals: &mut Intervals,
) -> Result<()> {
    if matches!(rule.kind, RuleKind::Follow | RuleKind::Ignore) {
        return Ok(());
    }
    for place in places::resolve(binary, info, &rule.path)? {
        let Place { name, address, size, .. } = &place;
        ensure!(
            binary.is_writable(*address),
            "{name} is read-only, so it is measured and needs no rule"
        );
        let mut item = Item { offset: *address, size: *size as u32, ..Item::default() };
        if let RuleKind::Within(ranges) = &rule.kind {
            item.kind = Item::VALUE;
            item.operand = binary.number_at(*address, *size);
            item.values = intervals.add(bit_patterns(&place, info, ranges)?);
        } else {
            let problem = "HYDRA cannot unwind this domain's stack, and so cannot see when its `init` returns";
            ensure!(analysis.target.checks_stack != 0, "{problem}; give {name} a range or a set");
            item.kind = Item::CONSTANT;
            item.operand = analysis.target.constants.count.into();
            let bytes = item.operand.saturating_add(*size);
            ensure!(
                bytes <= MOST_CONSTANT_BYTES,
                "over 64 KiB are declared constant; list a table as `self-loaded` instead"
            );
            analysis.target.constants.count = bytes.next_multiple_of(8) as u32;
        }
        analysis.items.push(item);
        analysis.inspected.fields.push(place.name);
    }
    analysis.inspected.rules += 1;
    Ok(())
}

/// Returns how the numbers in `ranges` lie in memory.
fn bit_patterns(
    place: &Place,
    info: &DebugInfo,
    ranges: &[RangeInclusive<i128>],
) -> Result<Values> {
    let name = &place.name;
    let has_negative = ranges.iter().any(|range| *range.start() < 0);
    let is_signed =
        place.signedness(info, has_negative).with_context(|| format!("{name} is no integer"))?;
    let count = 1_i128 << (8 * place.size);
    let possible = if is_signed { -count / 2..=count / 2 - 1 } else { 0..=count - 1 };
    ensure!(!ranges.is_empty(), "the rule allows {name} no value");
    let mut patterns = Vec::new();
    for (low, high) in ranges.iter().cloned().map(RangeInclusive::into_inner) {
        ensure!(low <= high, "the range of {name} ends below its start");
        let (least, most) = (possible.start(), possible.end());
        ensure!(
            possible.contains(&low) && possible.contains(&high),
            "{name} can hold only {least} to {most}"
        );
        // In two's complement the negative numbers lie above the others.
        patterns.extend((low < 0).then(|| (low + count) as u64..=(high.min(-1) + count) as u64));
        patterns.extend((high >= 0).then(|| low.max(0) as u64..=high as u64));
    }
    Ok(patterns)
}
