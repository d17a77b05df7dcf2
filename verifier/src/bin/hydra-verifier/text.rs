//! A summary for a person to read.

use std::collections::BTreeMap;
use std::io::Write;

use hydra_files::Unmeasured;
pub use hydra_files::typed::printable;
use hydra_protocol::PAGE;
use hydra_verifier::{Pages, Platform};

use crate::summary::{Crashes, Guarantee, Interval, Selected, Summary};

/// The most runs of pages, and symbols in each, to show.
const MOST_SHOWN: usize = 8;

/// Prints it, and returns whether anyone was there to read it.
pub fn print(summary: &Summary, json: bool) -> bool {
    let output = match json {
        true => serde_json::to_string(summary).expect("a summary is valid JSON"),
        false => render(summary),
    };
    writeln!(std::io::stdout(), "{output}").is_ok()
}

fn render(summary: &Summary) -> String {
    let verdict = format!("{:?}", summary.verdict).to_lowercase();
    let mut lines = vec![format!("{verdict}: {}", summary.reason)];
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<9} {text}"));

    let boot = summary.boot_count.map_or(String::new(), |count| format!(", boot {count}"));
    let platform = match summary.platform == Platform::Simulator.text() {
        true => "SIMULATOR, not seL4",
        false => summary.platform,
    };
    row("device", format!("{} ({platform}{boot})", summary.address));
    if let Some(time_ns) = summary.device_time_ns {
        let (size, time) = (size(summary.bytes), duration(time_ns));
        row(
            "measured",
            match summary.digest_age_ns.map(duration) {
                None => format!("{size} with {} in {time} of device time", summary.mac),
                Some(age) => {
                    format!("{size} rehashed in {time} of device time; no digest is over {age} old")
                }
            },
        );
        for selected in summary.regions.iter().filter(|selected| !selected.by_default) {
            let name = format!("{}/{}", selected.pd, selected.region);
            row("", format!("{name:<16} {:#x}..{:#x}", selected.start, selected.end));
        }
        let regions = |wanted: fn(&Selected) -> bool| {
            let chosen = summary.regions.iter().filter(|selected| wanted(selected));
            by_domain(chosen.map(|selected| (&*selected.pd, &*selected.region)))
        };
        for (label, lines) in [
            ("", regions(|selected| selected.by_default)),
            ("unlocked", regions(|selected| selected.unlocked)),
            ("left out", by_domain(left_out(summary))),
        ] {
            for (index, line) in lines.into_iter().enumerate() {
                row(if index == 0 { label } else { "" }, line);
            }
        }
    }
    if let Some(warning) = unmeasured_code(&summary.unmeasured_code) {
        row("warning", warning);
    }
    if let Some(guarantee) = &summary.consistency {
        row("lock", format!("{}: {}", summary.lock, promise(guarantee)));
    }
    for (label, list) in [("differs", &summary.differences), ("written", &summary.written)] {
        places(list).for_each(|place| row(label, place));
    }
    if let Some(crashes) = summary.crashes.as_ref().filter(|crashes| crashes.count > 0) {
        row("crashes", describe(crashes));
    }
    lines.extend(summary.advice.iter().map(|advice| format!("  {advice}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// A line for each of the first few runs.
pub fn places(runs: &[Pages]) -> impl Iterator<Item = String> {
    let more = runs.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| format!("and {more} more; the JSON lists them all"));
    runs.iter().take(MOST_SHOWN).map(place).chain(more)
}

/// What a verdict must say of memory that can be run and is not measured, if there is any.
pub fn unmeasured_code(all: &[Unmeasured]) -> Option<String> {
    let places = by_domain(all.iter().map(|item| (&*item.pd, &*item.what))).join("; ");
    (!all.is_empty()).then(|| format!("it can run code that is not measured, in {places}"))
}

/// What is left out of each domain. A long list of memory regions is for the JSON alone.
fn left_out(summary: &Summary) -> impl Iterator<Item = (&str, &str)> {
    summary.not_measured.chunk_by(|a, b| a.pd == b.pd).flat_map(|own| {
        let is_region = |item: &&Unmeasured| summary.unmeasured_regions.contains(&item.what);
        let are_many = own.iter().filter(is_region).count() > 1;
        let shown = own.iter().filter(move |item| !(are_many && is_region(item)));
        let names = shown.map(|item| &*item.what).chain(are_many.then_some("memory regions"));
        names.map(|what| (&*own[0].pd, what))
    })
}

/// A line for each list of things, with the domains that have that list.
fn by_domain<'a>(things: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let mut lists = BTreeMap::<&str, Vec<&str>>::new();
    things.for_each(|(domain, what)| lists.entry(domain).or_default().push(what));
    let mut domains = BTreeMap::<String, Vec<&str>>::new();
    for (domain, list) in lists {
        domains.entry(list.join(", ")).or_default().push(domain);
    }
    domains.into_iter().map(|(what, domains)| format!("{what} of {}", domains.join(", "))).collect()
}

fn promise(guarantee: &Guarantee) -> String {
    let when = |Interval { from_ns, until_ns }: &Interval| {
        let uptime = format!("uptime {:.3} s", *from_ns as f64 / 1e9);
        match until_ns.saturating_sub(*from_ns) {
            0 => format!("at {uptime}"),
            length => format!("for {} from {uptime}", duration(length)),
        }
    };
    let intervals: Vec<_> = guarantee.intervals.iter().map(when).collect();
    let holds = match intervals.is_empty() {
        true => "the result holds for no one instant".into(),
        false => format!("the result holds {}", intervals.join(" and ")),
    };
    let trapped = count(guarantee.writes_trapped.into(), "write");
    match guarantee.longest_stall_ns {
        0 => format!("{holds}; {trapped} trapped"),
        stall => format!("{holds}; {trapped} trapped, longest stall {}", duration(stall)),
    }
}

pub fn place(Pages { pd, region, start, end, symbols, changed, .. }: &Pages) -> String {
    let place = format!(
        "{pd}/{region} {start:#x}..{end:#x} ({})",
        count((end - start) / PAGE as u64, "page")
    );
    match symbols.len() {
        _ if !changed.is_empty() => format!("{place}: changed in {}", changed.join(", ")),
        0 => place,
        1..=MOST_SHOWN => format!("{place}: {}", symbols.join(", ")),
        all => {
            format!("{place}: {} and {} more", symbols[..MOST_SHOWN].join(", "), all - MOST_SHOWN)
        }
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn duration(ns: u64) -> String {
    format!("{:.2?}", std::time::Duration::from_nanos(ns))
}

fn describe(crashes: &Crashes) -> String {
    format!(
        "{} since boot, in {}; {} restarted; the last was a {} in {}",
        crashes.count,
        crashes.domains.join(" and "),
        crashes.restarts,
        crashes.last_fault.unwrap_or("fault"),
        crashes.last_domain.as_deref().unwrap_or_default(),
    )
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => count(bytes, "byte"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1048576.0),
    }
}
