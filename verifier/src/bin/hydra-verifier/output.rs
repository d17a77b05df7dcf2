//! Prints tables and JSON on standard output, and warnings on standard error.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use clap::Args;
use hydra_files::terminal;
use hydra_files::typed::printable;
use hydra_verifier::fleet::model::{DeviceStatus, word};
use hydra_verifier::summary::Summary;
use hydra_verifier::text::{count, places};
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Rows of cells. The columns of consecutive rows with several cells are aligned.
#[derive(Default)]
pub struct Table(String);

impl Table {
    pub fn row(&mut self, cells: &[&dyn ToString]) {
        let cells: Vec<_> = cells.iter().map(|cell| printable(&cell.to_string())).collect();
        self.0.extend([&cells.join("\t"), "\n"]);
    }

    pub fn headings(&mut self, headings: &str) {
        self.0.extend([&headings.replace(", ", "\t"), "\n"]);
    }

    pub fn device(&mut self, device: &DeviceStatus) {
        self.row(&[&format!("{} is {}: {}", device.id, device.verdict, device.reason)]);
        for (label, value) in device.facts() {
            self.row(&[&format!("  {}", label.to_lowercase()), &value]);
        }
        for (label, text) in device.assumed() {
            self.row(&[&format!("  {label}"), &text]);
        }
        places(&device.differences).for_each(|place| self.row(&[&"  differs", &place]));
        for finding in &device.findings {
            let what = word(finding.cause).replace('_', " ");
            self.row(&[&"  open finding", &format!("{what}, since {}", finding.since)]);
            places(&finding.pages).for_each(|place| self.row(&[&"", &place]));
        }
    }
}

impl Format {
    pub fn print<T: Serialize>(&self, value: &T, fill: impl FnOnce(&mut Table, &T)) -> Result<()> {
        if self.json {
            return say(serde_json::to_string(value)?);
        }
        let mut table = Table::default();
        let mut aligned = TabWriter::new(Vec::new());
        fill(&mut table, value);
        aligned.write_all(table.0.as_bytes())?;
        write(&aligned.into_inner().ok().context("cannot lay out the table")?)
    }
}

/// Prints a summary, and returns whether the output could be written.
pub fn print_summary(summary: &Summary, json: bool, details: bool) -> bool {
    let output = match json {
        true => serde_json::to_string(summary).expect("a summary is valid JSON"),
        false if details => format!("{summary:#}"),
        false => summary.to_string(),
    };
    writeln!(std::io::stdout(), "{output}").is_ok()
}

/// Returns the id of a single device, or else the number of devices, for use in a sentence.
pub fn id_or_count(ids: &[String]) -> String {
    if let [id] = ids { id.clone() } else { count(ids.len() as u64, "device") }
}

pub fn warn(text: impl AsRef<str>) {
    terminal::err(format_args!("warning: {}", printable(text.as_ref())));
}

pub fn complain(text: impl AsRef<str>) {
    terminal::err(printable(text.as_ref()));
}

pub fn say(line: impl std::fmt::Display) -> Result<()> {
    write(format!("{line}\n").as_bytes())
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn write(bytes: &[u8]) -> Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}
