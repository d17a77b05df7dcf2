//! Formats pages, sizes and counts in the same way for the CLI, the fleet's page and its alerts.

use std::collections::BTreeMap;

use hydra_files::Unmeasured;
use hydra_protocol::PAGE;

use crate::Pages;

/// The most runs of pages, and symbols in each, to show.
const MOST_SHOWN: usize = 8;

/// Returns a line for each of the first few runs, and one that counts the rest.
pub fn places(runs: &[Pages]) -> impl Iterator<Item = String> {
    let more = runs.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| format!("and {more} more; the JSON lists them all"));
    runs.iter().take(MOST_SHOWN).map(place).chain(more)
}

/// Returns a line for each list of unmeasured memory, with the domains that have that list.
pub fn left_out(all: &[Unmeasured]) -> Vec<String> {
    let mut lists = BTreeMap::<&str, Vec<&str>>::new();
    all.iter().for_each(|item| lists.entry(&item.pd).or_default().push(&item.what));
    let mut domains = BTreeMap::<String, Vec<&str>>::new();
    for (domain, list) in lists {
        domains.entry(list.join(", ")).or_default().push(domain);
    }
    domains.into_iter().map(|(what, domains)| format!("{what} of {}", domains.join(", "))).collect()
}

/// Returns the warning about memory that can be run but is not measured, if there is any.
pub fn unmeasured_code(all: &[Unmeasured]) -> Option<String> {
    let places = left_out(all).join("; ");
    (!all.is_empty()).then(|| format!("it can run code that is not measured, in {places}"))
}

/// Describes a run of pages, with the first few of its symbols, or an anomaly.
pub fn place(pages: &Pages) -> String {
    let Pages { pd, region, start, end, symbols, changed, approximate, anomaly } = pages;
    if let Some(anomaly) = anomaly {
        return anomaly
            .call_stack()
            .map_or(anomaly.to_string(), |stack| format!("{anomaly}; stack: {stack}"));
    }
    let doubt = if *approximate { "perhaps some of " } else { "" };
    let pages = count((end - start) / PAGE as u64, "page");
    let place = format!("{pd}/{region} {start:#x}..{end:#x} ({doubt}{pages})");
    match symbols.len() {
        _ if !changed.is_empty() => format!("{place}: changed in {}", changed.join(", ")),
        0 => place,
        1..=MOST_SHOWN => format!("{place}: {}", symbols.join(", ")),
        all => {
            format!("{place}: {} and {} more", symbols[..MOST_SHOWN].join(", "), all - MOST_SHOWN)
        }
    }
}

/// Formats a number with its noun, as in "1 page" or "2 pages".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats nanoseconds in a unit that suits them, as in "1.25ms".
pub fn duration(ns: u64) -> String {
    format!("{:.2?}", std::time::Duration::from_nanos(ns))
}

/// Formats a value, or gives a dash for `None`.
pub fn or_dash(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

/// Formats a number of bytes in a unit that suits it, as in "4.0 KiB".
pub fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => count(bytes, "byte"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1048576.0),
    }
}
