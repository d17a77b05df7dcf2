//! `ack` and `recheck`, and what all commands share that act on many devices.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use hydra_verifier::fleet::model::{DeviceStatus, Filter};
use hydra_verifier::fleet::{Acted, Action, Command, Database, Fleet, Selection};
use hydra_verifier::text::count;

use crate::arguments::{FilterArguments, duration};
use crate::output::{Format, Table, say, warn};

/// Which devices to act on.
#[derive(Args)]
pub struct Devices {
    /// Their ids. Without any, all that meet the conditions
    #[arg(value_name = "DEVICE")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub filter: FilterArguments,
    /// List the devices, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

/// A command that has been carried out, and has yet to be reported.
pub struct Done {
    fleet: Fleet,
    acted: Acted,
    /// Whether it named one device, and had no condition.
    is_single: bool,
    format: Format,
}

impl Devices {
    pub fn act(self, db: &Database, action: Action) -> Result<Done> {
        let ids = self.ids;
        let filter = Filter::from(self.filter);
        let is_single = ids.len() == 1 && filter.is_empty();
        ensure!(
            !ids.is_empty() || !filter.is_empty(),
            "name devices, or select them with --group or --verdict"
        );
        let selection = Selection { ids, filter, skip_unfit: false };
        let mut fleet = db.open()?;
        let acted = fleet.act(&Command { action, selection, by: None, dry_run: self.dry_run })?;
        acted.warnings.iter().for_each(warn);
        Ok(Done { fleet, acted, is_single, format: self.format })
    }
}

impl Done {
    /// `opcode` is what a dry run would do, and `past` starts the sentence about a real one.
    pub fn report(&self, opcode: &str, past: &str, advice: &str) -> Result<()> {
        self.format.print(&self.acted, |table, Acted { dry_run, devices, skipped, .. }| {
            let whom = match &devices[..] {
                [id] => id.clone(),
                ids => count(ids.len() as u64, "device"),
            };
            if *dry_run {
                devices.iter().for_each(|id| table.row(&[id]));
                table.row(&[&format!("That would {opcode} {whom}. Nothing was changed.")]);
            } else {
                table.row(&[&format!(
                    "{past} {whom}.{}",
                    if devices.is_empty() { "" } else { advice }
                )]);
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
    /// What was found and done. It goes into the history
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
    /// Returns the exit code.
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
