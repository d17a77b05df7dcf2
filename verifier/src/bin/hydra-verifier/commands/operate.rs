//! `ack`, `recheck` and `backup`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;

use super::output::{Format, Table, say};
use crate::arguments::duration;
use crate::fleet::standing::Verdict;
use crate::fleet::{note, word};
use crate::store::Store;

#[derive(Args)]
pub struct Ack {
    device: String,
    /// What was found and done. It goes into the history
    #[arg(long, value_name = "TEXT", value_parser = note)]
    note: String,
}

impl Ack {
    pub fn run(self, db: &Path) -> Result<()> {
        let mut store = Store::open(db)?;
        let number = store.change(|store| {
            let number = store.device_number(&self.device)?;
            store.acknowledge(number, &self.note).map(|()| number)
        })?;
        let device = store.read_live(|store, run| store.device_status(number, run))?;
        say(format!("Acknowledged. {} is {}: {}", device.id, word(device.verdict), device.reason))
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
    pub fn run(self, db: &Path) -> Result<Verdict> {
        let (mut store, start, mut asked) = (Store::open(db)?, Instant::now(), None);
        loop {
            let (number, device) = store.read_live(|store, run| {
                let record = store.record(store.device_number(&self.device)?)?;
                ensure!(run.is_some(), "no watcher is running on {}; start `watch`", db.display());
                ensure!(!record.revoked, "the key of {} is revoked; see `device rekey`", record.id);
                let is_done =
                    record.pulse.zip(asked).is_some_and(|(pulse, asked)| pulse.rechecks >= asked);
                Ok((
                    record.number,
                    is_done.then(|| store.device_status(record.number, run)).transpose()?,
                ))
            })?;
            if let Some(device) = device {
                return self.format.print(&device, Table::device).map(|()| device.verdict);
            }
            if asked.is_none() {
                asked = Some(store.change(|store| store.ask_for_recheck(number))?);
            }
            ensure!(
                start.elapsed() < self.timeout,
                "the watcher has not recorded the pass yet; see its log"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

pub fn backup(db: &Path, file: &Path) -> Result<()> {
    Store::open(db)?.backup(file)?;
    say(format!(
        "Wrote {}. It holds every key, so keep it as safe as the original.",
        file.display()
    ))
}
