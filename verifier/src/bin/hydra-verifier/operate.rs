//! The `ack` and `recheck` commands, and the reporting of any action on many devices.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_verifier::fleet::model::DeviceStatus;
use hydra_verifier::fleet::{Acted, Action, Command, Database, Fleet};
use hydra_verifier::text::count;

use crate::arguments::{FleetArguments, duration};
use crate::output::{Format, Table, id_or_count, say, warn};

/// The devices to act on, and the format of the report.
#[derive(Args)]
pub struct Devices {
    #[command(flatten)]
    pub fleet: FleetArguments,
    #[command(flatten)]
    format: Format,
}

/// An action that has been carried out, and has yet to be reported.
pub struct Done {
    fleet: Fleet,
    acted: Acted,
    /// Whether the user named exactly one device, and gave no condition.
    is_single: bool,
    format: Format,
}

impl Devices {
    pub fn act(self, db: &Database, action: Action) -> Result<Done> {
        let selection = self.fleet.selection();
        let selection =
            selection.context("name devices, or select them with --group or --verdict")?;
        let is_single = selection.ids.len() == 1 && selection.filter.is_empty();
        let dry_run = self.fleet.dry_run;
        let mut fleet = db.open()?;
        let acted = fleet.act(&Command { action, selection, by: None, dry_run })?;
        acted.warnings.iter().for_each(warn);
        Ok(Done { fleet, acted, is_single, format: self.format })
    }
}

impl Done {
    /// Prints the result. `verb` is what a dry run would do, and `past` is what a real run did.
    pub fn report(&self, verb: &str, past: &str, advice: &str) -> Result<()> {
        self.format.print(&self.acted, |table, Acted { dry_run, devices, skipped, .. }| {
            let whom = id_or_count(devices);
            if *dry_run {
                devices.iter().for_each(|id| table.row(&[id]));
                table.row(&[&format!("That would {verb} {whom}. Nothing was changed.")]);
            } else {
                let advice = if devices.is_empty() { "" } else { advice };
                table.row(&[&format!("{past} {whom}.{advice}")]);
            }
            if let Some(first) = skipped.first() {
                let others = count(skipped.len() as u64, "device");
                table.row(&[&format!("Passed over {others}, as {}.", first.reason)]);
            }
        })
    }
}

#[derive(Args)]
pub struct Ack {
    #[command(flatten)]
    devices: Devices,
    /// What was found and done, which goes into the history
    #[arg(long, value_name = "TEXT", required_unless_present = "dry_run")]
    note: Option<String>,
}

impl Ack {
    pub fn run(self, db: &Database) -> Result<()> {
        let mut done =
            self.devices.act(db, Action::Acknowledge(self.note.unwrap_or("dry run".into())))?;
        if !done.is_single || done.acted.dry_run || done.format.json {
            return done.report("acknowledge", "Acknowledged", "");
        }
        let device =
            done.fleet.read(|view| view.device_status(view.device(&done.acted.devices[0])?))?;
        say(format!("Acknowledged. {} is {}: {}", device.id, device.verdict, device.reason))
    }
}

#[derive(Args)]
pub struct Recheck {
    #[command(flatten)]
    devices: Devices,
    /// Stop waiting after this long. The passes are still made
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    timeout: Duration,
}

impl Recheck {
    /// Waits for the full passes, and returns the exit code of the worst verdict.
    pub fn run(self, db: &Database) -> Result<u8> {
        let mut done = self.devices.act(db, Action::Recheck)?;
        if done.acted.dry_run {
            return done.report("recheck", "", "").map(|()| 0);
        }
        ensure!(!done.acted.devices.is_empty(), "no device that has a key meets those conditions");
        let mut devices = done.fleet.wait_for_rechecks(&done.acted, self.timeout)?;
        devices.sort_by(|a, b| (a.verdict, &a.id).cmp(&(b.verdict, &b.id)));
        match done.is_single {
            true => done.format.print(&devices[0], Table::device)?,
            false => done.format.print(&devices, |table, devices| {
                table.headings("DEVICE, VERDICT, WHY");
                for DeviceStatus { id, verdict, reason, .. } in devices {
                    table.row(&[id, verdict, reason]);
                }
            })?,
        }
        Ok(devices[0].verdict.exit_code())
    }
}
