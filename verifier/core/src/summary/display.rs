//! Lays a summary out as the text that `hydra-verifier attest` prints.

use std::fmt;

use hydra_files::Unmeasured;
use hydra_files::typed::printable;

use super::{Crashes, Guarantee, Interval, Summary};
use crate::Platform;
use crate::assumptions::briefly;
use crate::text::{count, duration, left_out, places, size, unmeasured_code};

/// The most declared regions that get a line each in the short form.
const MOST_LISTED: usize = 6;

/// The alternate form, `{:#}`, names every region that the short form only counts.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render(self, f.alternate()))
    }
}

fn render(summary: &Summary, is_detailed: bool) -> String {
    let mut lines = vec![format!("{}: {}", summary.verdict, summary.reason)];
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<9} {text}"));

    let boot = summary.boot_count.map_or(String::new(), |count| format!(", boot {count}"));
    let platform = match summary.platform == Platform::Simulator.text() {
        true => "SIMULATOR, not seL4",
        false => summary.platform,
    };
    row("device", format!("{} ({platform}{boot})", summary.address));
    if let Some(time_ns) = summary.device_time_ns {
        let size = size(summary.bytes);
        let time = duration(time_ns);
        let how = match summary.digest_age_ns.map(duration) {
            None => format!("with {} in {time} of device time", summary.mac),
            Some(age) => format!("rehashed in {time} of device time; no digest is over {age} old"),
        };
        row("measured", format!("{size} {how}"));
        let declared = summary.regions.iter().filter(|selected| !selected.by_default);
        let has_room = is_detailed || declared.count() <= MOST_LISTED;
        let mut others = Vec::new();
        for selected in &summary.regions {
            if has_room && !selected.by_default {
                let name = format!("{}/{}", selected.pd, selected.region);
                row("", format!("{name:<16} {:#x}..{:#x}", selected.start, selected.end));
            } else {
                others.push(Unmeasured { pd: selected.pd.clone(), what: selected.region.clone() });
            }
        }
        let others = if is_detailed { left_out(&others) } else { briefly(&others) };
        others.into_iter().for_each(|line| row("", line));
        for (label, text) in summary.assumptions.summary(&summary.not_measured) {
            row(label, text);
            let details = match label {
                "left out" => &summary.not_measured[..],
                "untracked" => &summary.assumptions.untracked,
                _ => &[],
            };
            if is_detailed {
                left_out(details).into_iter().for_each(|line| row("", line));
            }
        }
    }
    if let Some(warning) = unmeasured_code(&summary.unmeasured_code) {
        row("warning", warning);
    }
    if let Some(guarantee) = &summary.consistency {
        row("lock", format!("{}: {}", summary.lock, promise(guarantee)));
    }
    for anomaly in &summary.anomalies {
        row("anomaly", anomaly.to_string());
        for (depth, frame) in anomaly.stack.iter().enumerate() {
            row(if depth == 0 { "stack" } else { "" }, frame.to_string());
        }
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
    let faults = summary.hardware_faults.iter().flat_map(|faults| faults.lines());
    for (index, line) in faults.enumerate() {
        row(if index == 0 { "hardware" } else { "" }, line);
    }
    lines.extend(summary.advice.iter().map(|advice| format!("  {advice}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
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
    let fault = crashes.last_fault.unwrap_or("fault");
    let domain = crashes.last_domain.as_deref().unwrap_or_default();
    let last = match &crashes.last {
        Some(crash) => format!("most recently, {crash}"),
        None => format!("the last was a {fault} in {domain}"),
    };
    let domains = crashes.domains.join(" and ");
    format!("{} since boot, in {domains}; {} restarted; {last}", crashes.count, crashes.restarts)
}
