//! The `bench` command, which shows what each MAC and each lock costs on one device.

use std::io::Write;

use clap::{Args, value_parser};
use hydra_verifier::bench::{self, Timing};
use hydra_verifier::summary::Summary;
use hydra_verifier::{Device, Error, Platform, Query, Verdict, text};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::arguments::Target;
use crate::output::print_summary;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    target: Target,
    /// Attest this many times for each row, and take the median
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Also time the locks that pause the workload, and copy-writeback, which discards its writes
    #[arg(long)]
    disruptive: bool,
}

/// The JSON output, field for field.
#[derive(Serialize)]
struct Table {
    platform: &'static str,
    rows: Vec<Timing>,
}

pub fn run(Bench { target, runs, disruptive }: &Bench) -> Result<Verdict, Error> {
    let device = target.device.load()?;
    let queries = bench::queries(&device, Query::new(target.regions(&device)?));
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").expect("it is valid");
    let progress = ProgressBar::new(queries.len() as u64 * u64::from(*runs)).with_style(style);
    let mut table = Table { platform: device.platform.text(), rows: Vec::new() };
    for query in queries {
        if bench::is_disruptive(query) && !disruptive {
            table.rows.push(Timing::skipped(query, "needs --disruptive"));
            progress.inc((*runs).into());
            continue;
        }
        progress.set_message(format!("{} with {}", query.mac, query.lock));
        let runs = (0..*runs).inspect(|_| progress.inc(1));
        match bench::time(&device, query, runs, target.timeout)? {
            Ok(timing) => table.rows.push(timing),
            Err(attestation) => {
                progress.finish_and_clear();
                print_summary(&Summary::new(&device, &attestation), target.json, false);
                return Ok(attestation.verdict());
            }
        }
    }
    progress.finish_and_clear();

    let output = match target.json {
        true => serde_json::to_string(&table).expect("a table is valid JSON"),
        false => render(&device, &table.rows),
    };
    // A reader that has gone away, such as `head`, is no error.
    let _ = writeln!(std::io::stdout(), "{output}");
    Ok(Verdict::Trusted)
}

fn render(device: &Device, rows: &[Timing]) -> String {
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
