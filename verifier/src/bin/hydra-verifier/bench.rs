//! `bench`: what each MAC and each lock costs on one device.

use std::io::Write;

use clap::{Args, value_parser};
use hydra_protocol::{Cause, Report};
use hydra_verifier::{Algorithm, Device, Error, Finding, Lock, Looks, Platform, Query, Verdict};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::arguments::Target;
use crate::attest::default_pivot;
use crate::summary::Summary;
use crate::text;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    target: Target,
    /// Attest this many times for each row, and take the median
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
}

/// The JSON output, field for field.
#[derive(Serialize)]
struct Table {
    platform: &'static str,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    mac: &'static str,
    lock: &'static str,
    bytes: Option<u64>,
    device_time_ns: Option<u64>,
    longest_stall_ns: Option<u64>,
    /// Why there are no figures.
    skipped: Option<&'static str>,
}

pub fn run(Bench { target, runs }: &Bench) -> Result<Verdict, Error> {
    let device = target.load()?;
    let default = Query::new(target.regions(&device)?);
    let other_locks = Lock::ALL.iter().filter(|lock| **lock != default.lock);
    let macs = Algorithm::ALL.map(|mac| (mac, default.lock));
    let pairs: Vec<_> =
        macs.into_iter().chain(other_locks.map(|lock| (default.mac, *lock))).collect();

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").expect("it is valid");
    let progress = ProgressBar::new(pairs.len() as u64 * u64::from(*runs)).with_style(style);
    let mut table = Table { platform: device.platform.text(), rows: Vec::new() };
    for (mac, lock) in pairs {
        progress.set_message(format!("{mac} with {lock}"));
        let mut query = default;
        (query.mac, query.lock) = (mac, lock);
        query.pivot = default_pivot(&device, query);
        let (mut reports, mut skipped) = (Vec::new(), None);
        for _ in 0..*runs {
            let attestation = device.attest(query, &mut Looks::default(), target.timeout)?;
            progress.inc(1);
            match attestation.finding {
                Finding::Matches => reports.extend(attestation.report.map(|report| *report)),
                Finding::Interrupted(_) => skipped = Some("ended by a write"),
                Finding::Refused(code) if is_forbidden(code) => {
                    skipped = Some("not in its profile")
                }
                _ => {
                    progress.finish_and_clear();
                    text::print(&Summary::new(&device, &attestation), target.json);
                    return Ok(attestation.verdict());
                }
            }
        }
        table.rows.push(Row::new(query, reports, skipped));
    }
    progress.finish_and_clear();

    let output = match target.json {
        true => serde_json::to_string(&table).expect("a table is valid JSON"),
        false => render(&device, &table.rows),
    };
    // A reader that has gone away wants no more.
    let _ = writeln!(std::io::stdout(), "{output}");
    Ok(Verdict::Trusted)
}

fn is_forbidden(cause: u8) -> bool {
    matches!(Cause::from_code(cause), Some(Cause::MacForbidden | Cause::LockForbidden))
}

impl Row {
    fn new(query: Query, mut reports: Vec<Report>, skipped: Option<&'static str>) -> Self {
        reports.sort_by_key(|report| report.device_time_ns.get());
        let median = reports.get(reports.len() / 2);
        Self {
            mac: query.mac.name(),
            lock: query.lock.text(),
            bytes: median.map(|report| report.bytes.get()),
            device_time_ns: median.map(|report| report.device_time_ns.get()),
            longest_stall_ns: reports.iter().map(|r| r.consistency.longest_stall_ns.get()).max(),
            skipped: skipped.filter(|_| median.is_none()),
        }
    }
}

fn render(device: &Device, rows: &[Row]) -> String {
    let clock = match device.platform {
        Platform::Sel4 => "by the device's own clock",
        Platform::Simulator => "by a SIMULATOR's made-up clock",
    };
    let bytes = rows.iter().find_map(|row| row.bytes).unwrap_or_default();
    let line = |[mac, lock, time, rate, stall]: [&str; 5]| {
        format!("\n{mac:<12} {lock:<15} {time:>10} {rate:>11} {stall:>14}")
    };
    let mut text = format!("{} of {}, {clock}\n", text::size(bytes), device.address);
    text += &line(["MAC", "lock", "time", "ns per KiB", "longest stall"]);
    for row in rows {
        text += &match row.device_time_ns.zip(row.longest_stall_ns) {
            Some((time, stall)) => {
                let rate = (u128::from(time) * 1024 / u128::from(bytes.max(1))).to_string();
                line([row.mac, row.lock, &text::duration(time), &rate, &text::duration(stall)])
            }
            None => {
                line([row.mac, row.lock, row.skipped.unwrap_or_default(), "", ""]).trim_end().into()
            }
        };
    }
    text
}
