//! `history`.

use anyhow::Result;
use clap::Args;
use csv::{QuoteStyle, WriterBuilder};
use hydra_verifier::fleet::model::{Event, EventKind, HistoryFilter};
use hydra_verifier::fleet::{Database, HistoryQuery, View};
use hydra_verifier::text::{place, places};

use crate::arguments::word_of;
use crate::output::{Format, write};

const DEFAULT_LIMIT: u32 = 50;

/// An export reads so many events at a time.
const BATCH: u32 = 10_000;

#[derive(Args)]
pub struct History {
    /// Only this device's events
    #[arg(value_name = "DEVICE")]
    id: Option<String>,
    /// The same
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    device: Option<String>,
    /// Only those of the devices that are in this group now
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only those of these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word_of(&EventKind::ALL))]
    kind: Vec<EventKind>,
    /// None that is older: a date, a time, or how long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Show the newest so many [default: 50, or all with --csv]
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
            format.print(&events, |table, events| {
                table.headings("NUMBER, TIME, DEVICE, EVENT, WHAT");
                for event in events.iter().rev() {
                    let kind = event.verdict.as_ref().unwrap_or(&event.kind);
                    let by =
                        event.by.as_ref().map(|name| format!(" (by {name})")).unwrap_or_default();
                    table.row(&[
                        &event.number,
                        &event.time,
                        &event.device,
                        kind,
                        &(event.text.clone() + &by),
                    ]);
                    places(&event.pages).for_each(|place| table.row(&[&"", &"", &"", &"", &place]));
                }
            })
        })
    }
}

/// From the oldest on.
fn export(view: &View, mut filter: HistoryFilter) -> Result<()> {
    write(b"number,time,device,group,kind,verdict,by,text,pages\r\n")?;
    if filter.limit.is_none() {
        filter.after = Some(0);
        filter.limit = Some(BATCH);
    }
    loop {
        let events = view.history(&filter)?;
        // Quoted, so that a spreadsheet which splits at semicolons finds no new cell inside one.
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

/// An apostrophe keeps a spreadsheet from running a cell as a formula.
fn as_text(cell: String) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{cell}") } else { cell }
}
