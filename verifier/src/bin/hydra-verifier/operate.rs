//! `ack`, `recheck` and `backup`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use hydra_verifier::fleet::Fleet;
use hydra_verifier::fleet::model::{FleetVerdict, note};

use crate::arguments::duration;
use crate::output::{Format, Table, say};

#[derive(Args)]
pub struct Ack {
    device: String,
    /// What was found and done. It goes into the history
    #[arg(long, value_name = "TEXT", value_parser = note)]
    note: String,
}

impl Ack {
    pub fn run(self, db: &Path) -> Result<()> {
        let mut fleet = Fleet::open(db)?;
        fleet.change(|edit| edit.acknowledge(&self.device, &self.note))?;
        let device = fleet.read(|view| view.device_status(view.device(&self.device)?))?;
        say(format!("Acknowledged. {} is {}: {}", device.id, device.verdict, device.reason))
    }
}

#[derive(Args)]
pub struct Recheck {
    device: String,
    /// Stop waiting after this long. The pass is still made
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

impl Recheck {
    pub fn run(self, db: &Path) -> Result<FleetVerdict> {
        let device = Fleet::open(db)?.recheck(&self.device, self.timeout)?;
        self.format.print(&device, Table::device).map(|()| device.verdict)
    }
}

pub fn backup(db: &Path, file: &Path) -> Result<()> {
    Fleet::open(db)?.backup(file)?;
    say(format!(
        "Wrote {}. It holds every key, so keep it as safe as the original.",
        file.display()
    ))
}
