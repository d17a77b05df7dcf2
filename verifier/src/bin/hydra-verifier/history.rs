//! The `history` command, which prints the fleet's events as a table, JSON or CSV.

use anyhow::Result;
use clap::Args;
use csv::{QuoteStyle, WriterBuilder};
use hydra_verifier::fleet::model::{Event, EventKind, HistoryFilter};
use hydra_verifier::fleet::{Database, HistoryQuery, View};
use hydra_verifier::text::{place, places};

use crate::arguments::word_of;
use crate::output::{Format, Table, write};

const DEFAULT_LIMIT: u32 = 50;

/// The number of events that a CSV export reads at a time.
const BATCH: u32 = 10_000;

#[derive(Args)]
pub struct History {
    /// Only this device's events
    #[arg(value_name = "DEVICE")]
    id: Option<String>,
    /// Only this device's events, as with DEVICE
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    device: Option<String>,
    /// Only events of the devices that are in this group now
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only events of these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word_of(&EventKind::ALL))]
    kind: Vec<EventKind>,
    /// Only events since this date or time, or since this long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only events before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Show only the newest N events [default: 50, or all with --csv]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Only events with a lower number than this
    #[arg(long, value_name = "NUMBER")]
    before: Option<i64>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

impl History {
    pub fn run(self, db: &Database) -> Result<()> {
        let Self { id, device, group, kind: kinds, since, until, limit, before, csv, format } =
            self;
        let query = HistoryQuery { device: id.or(device), group, kinds, since, until };
        db.open()?.read(|view| {
            let filter = HistoryFilter { before, limit, ..view.history_filter(&query)? };
            if csv {
                return export(view, filter);
            }
            let events =
                view.history(&HistoryFilter { limit: limit.or(Some(DEFAULT_LIMIT)), ..filter })?;
            format.print(&events, |table, events| list(table, events))
        })
    }
}

fn list(table: &mut Table, events: &[Event]) {
    table.headings("NUMBER, TIME, DEVICE, EVENT, WHAT");
    for Event { number, time, device, kind, verdict, text, pages, by, .. } in events.iter().rev() {
        let kind = verdict.as_ref().unwrap_or(kind);
        let by = by.as_ref().map(|name| format!(" (by {name})")).unwrap_or_default();
        table.row(&[number, time, device, kind, &format!("{text}{by}")]);
        places(pages).for_each(|place| table.row(&[&"", &"", &"", &"", &place]));
    }
}

/// Prints the events as CSV, the oldest first.
fn export(view: &View, mut filter: HistoryFilter) -> Result<()> {
    write(b"number,time,device,group,kind,verdict,by,text,pages\r\n")?;
    if filter.limit.is_none() {
        filter.after = Some(0);
        filter.limit = Some(BATCH);
    }
    loop {
        let events = view.history(&filter)?;
        // Every cell is quoted, so that a spreadsheet which splits at semicolons keeps it whole.
        let mut builder = WriterBuilder::new();
        builder.quote_style(QuoteStyle::Always).terminator(csv::Terminator::CRLF);
        let mut sheet = builder.from_writer(Vec::new());
        events.iter().rev().try_for_each(|event| sheet.write_record(row(event).map(as_text)))?;
        write(&sheet.into_inner()?)?;
        match filter.after.and(events.first()) {
            Some(newest) => filter.after = Some(newest.number),
            None => return Ok(()),
        }
    }
}

fn row(
    Event { number, time, device, group, kind, verdict, text, pages, by }: &Event,
) -> [String; 9] {
    let pages = pages.iter().map(place).collect::<Vec<_>>().join(" | ");
    let [verdict, by] = [verdict, by].map(|cell| cell.clone().unwrap_or_default());
    let [device, group, kind, text] = [device, group, kind, text].map(String::clone);
    [number.to_string(), time.to_string(), device, group, kind, verdict, by, text, pages]
}

/// Puts an apostrophe before a cell that a spreadsheet would otherwise run as a formula.
fn as_text(cell: String) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{cell}") } else { cell }
}
