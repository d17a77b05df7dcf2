//! The `alert` commands, which list the fleet's alerts, send them again or drop them.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use hydra_verifier::fleet::model::{AlertFilter, AlertKind, AlertState, StoredAlert, Time, word};
use hydra_verifier::fleet::{Database, View};
use hydra_verifier::text::count;

use crate::arguments::word_of;
use crate::output::{Format, Table};

#[derive(Subcommand)]
pub enum Command {
    /// List the alerts, and what has become of each
    List {
        #[command(flatten)]
        conditions: Conditions,
        /// Show only the newest N alerts
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Have the watcher post alerts again, under the same ids
    Resend(Change),
    /// Give up waiting alerts that the webhook will never take
    Drop(Change),
}

#[derive(Args, Default, PartialEq)]
pub struct Conditions {
    /// The alerts' numbers or ids
    #[arg(value_name = "ALERT")]
    names: Vec<String>,
    /// Only this device's alerts
    #[arg(long, value_name = "ID")]
    device: Option<String>,
    /// Only alerts of this kind
    #[arg(long, ignore_case = true, value_parser = word_of(&AlertKind::ALL))]
    kind: Option<AlertKind>,
    /// Only alerts in this state
    #[arg(long, ignore_case = true, value_parser = word_of(&AlertState::ALL))]
    state: Option<AlertState>,
    /// Only alerts since this date or time, or since this long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    conditions: Conditions,
    /// List the alerts, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, db: &Database) -> Result<()> {
        match self {
            Self::List { conditions, limit, format } => {
                let alerts = db.open()?.read(|view| conditions.select(view, Some(limit)))?;
                format.print(&alerts, |table, alerts| list(table, alerts))
            }
            Self::Resend(change) => change.run(db, AlertState::Waiting, "Queued"),
            Self::Drop(change) => change.run(db, AlertState::Dropped, "Dropped"),
        }
    }
}

impl Conditions {
    fn select(&self, view: &View, limit: Option<u32>) -> Result<Vec<StoredAlert>> {
        let filter = AlertFilter {
            device: self.device.as_ref().map(|id| view.device(id)).transpose()?.map(|d| d.number),
            kind: self.kind,
            state: self.state,
            since: self.since.as_ref().map(|text| Time::parse(text, view.time())).transpose()?,
            limit: limit.filter(|_| self.names.is_empty()),
        };
        view.alerts_called(&self.names, &filter)
    }
}

impl Change {
    fn run(self, db: &Database, state: AlertState, past: &str) -> Result<()> {
        let is_given = self.conditions != Conditions::default();
        ensure!(is_given, "name alerts, or select them with --device, --kind, --state or --since");
        let select = |view: &View| {
            let mut alerts = self.conditions.select(view, None)?;
            alerts
                .retain(|alert| state == AlertState::Waiting || alert.state == AlertState::Waiting);
            Ok(alerts)
        };
        let mut fleet = db.open()?;
        let alerts =
            if self.dry_run { fleet.read(select) } else { fleet.set_alert_states(state, select) }?;
        self.format.print(&alerts, |table, alerts| match self.dry_run {
            true => list(table, alerts),
            false => table.row(&[&format!("{past} {}.", count(alerts.len() as u64, "alert"))]),
        })
    }
}

fn list(table: &mut Table, alerts: &[StoredAlert]) {
    table.headings("NUMBER, TIME, DEVICE, KIND, VERDICT THEN, STATE, ID");
    for StoredAlert { number, time, device_id, kind, verdict, state, id, .. } in alerts {
        table.row(&[number, time, device_id, &word(kind), verdict, &word(state), id]);
    }
}
