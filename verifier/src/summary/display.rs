//! A summary for a person to read.

use std::fmt;

use hydra_files::Unmeasured;
use hydra_files::typed::printable;

use super::{Crashes, Guarantee, Interval, Selected, Summary};
use crate::Platform;
use crate::text::{by_domain, count, duration, places, size, unmeasured_code};

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render(self))
    }
}

fn render(summary: &Summary) -> String {
    let mut lines = vec![format!("{}: {}", summary.verdict, summary.reason)];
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
    if summary.ignores_writes {
        row("writes", "not checked, so a write that was put back is missed".into());
    }
    if !summary.acknowledged.is_empty() {
        row("writes", format!("acknowledged in {}", summary.acknowledged.join(", ")));
    }
    if let Some(crashes) = summary.crashes.as_ref().filter(|crashes| crashes.count > 0) {
        row("crashes", describe(crashes));
    }
    for (index, line) in
        summary.hardware_faults.iter().flat_map(|faults| faults.lines()).enumerate()
    {
        row(if index == 0 { "hardware" } else { "" }, line);
    }
    lines.extend(summary.advice.iter().map(|advice| format!("  {advice}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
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
