//! Whom a command acts on, and how its outcome is shown.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use hydra_files::DeviceFile;
use hydra_files::typed::Address;
use hydra_verifier::fleet::model::Filter;
use hydra_verifier::fleet::{Database, JobResult, Selection};
use hydra_verifier::recovery::{Effect, Operation, Outcome};
use hydra_verifier::text::{places, size};
use hydra_verifier::{Device, WriteCursor};

use crate::arguments::{FilterArguments, TimeoutArguments, warn_if_exposed};
use crate::attest::AppraisalArguments;
use crate::output::{Format, Table};
use crate::progress::Display;

pub const NO_TARGET: &str =
    "give --device FILE, name devices of the fleet, or select them with --group or --verdict";

pub type OpenDatabase<'a> = &'a dyn Fn() -> Result<Database>;

/// One device's file, or some of the fleet.
#[derive(Args)]
pub struct Targets {
    /// A device file. Without it, the running watcher does the work, and the history records it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ids", "FilterArguments", "dry_run"])]
    pub device: Option<PathBuf>,
    /// Reach that device here, and not where its file says
    #[arg(long, value_name = "HOST:PORT", requires = "device", conflicts_with_all = ["ids", "FilterArguments"])]
    pub address: Option<Address>,
    /// The ids of devices of the fleet. Without any, all that meet the conditions
    #[arg(value_name = "DEVICE")]
    ids: Vec<String>,
    #[command(flatten)]
    filter: FilterArguments,
    /// List those devices, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub appraisal: AppraisalArguments,
    #[command(flatten)]
    pub how: How,
}

#[derive(Args)]
pub struct How {
    #[command(flatten)]
    pub timeouts: TimeoutArguments,
    #[command(flatten)]
    pub format: Format,
}

impl Targets {
    /// `None` if no device of the fleet is named, and no condition is given.
    pub fn selection(&self) -> Option<Selection> {
        let ids = self.ids.clone();
        let filter = Filter::from(self.filter.clone());
        (!ids.is_empty() || !filter.is_empty()).then_some(Selection {
            ids,
            filter,
            skip_unfit: false,
        })
    }
}

impl How {
    /// `path` is the file that `device` was loaded from.
    pub fn at_device(
        &self,
        path: &Path,
        device: &Device,
        appraisal: &AppraisalArguments,
        task: &Operation,
    ) -> Result<u8> {
        self.report(&self.carry_out(path, device, appraisal, task)?)
    }

    pub fn carry_out(
        &self,
        path: &Path,
        device: &Device,
        appraisal: &AppraisalArguments,
        task: &Operation,
    ) -> Result<Outcome> {
        let cursor = WriteCursor::load(&appraisal.cursor_file(path))?;
        let mut display = Display::of_one_device();
        let mut show = |progress| display.show(progress);
        Ok(device.recover_with(
            task,
            self.timeouts.into(),
            cursor,
            appraisal.load_time,
            &mut show,
        )?)
    }

    pub fn report(&self, outcome: &Outcome) -> Result<u8> {
        self.format.print(outcome, |table: &mut Table, outcome| {
            table.row(&[&format!("{}: {}", outcome.effect, outcome.reason)]);
            places(&outcome.pages).for_each(|place| table.row(&[&"  pages", &place]));
            if let Some(before) = &outcome.before {
                table.row(&[&"  before", &format!("{}: {}", before.verdict, before.reason)]);
                places(&before.differences).for_each(|place| table.row(&[&"  differed", &place]));
                places(&before.written).for_each(|place| table.row(&[&"  written", &place]));
            }
            outcome.release.iter().for_each(|release| table.row(&[&"  release", release]));
            outcome.boot_id.iter().for_each(|boot_id| table.row(&[&"  boot id", boot_id]));
            let seconds = Duration::from_millis(outcome.elapsed_ms).as_secs_f64();
            table.row(&[&"  moved", &format!("{} in {seconds:.1} s", size(outcome.bytes))]);
        })?;
        Ok(outcome.effect.exit_code())
    }

    /// Returns the exit code of the worst among these, and `also`.
    pub fn report_all(&self, results: &[JobResult], also: Option<Effect>) -> Result<u8> {
        self.format.print(&results, |table, results| {
            table.headings("DEVICE, RESULT, WHY");
            for JobResult { id, outcome } in *results {
                table.row(&[id, &outcome.effect, &outcome.reason]);
            }
        })?;
        Ok(results
            .iter()
            .map(|result| result.outcome.effect)
            .chain(also)
            .min()
            .map_or(0, Effect::exit_code))
    }
}

/// The device in a file, as it is to be with `reference` if that is given.
pub fn load(path: &Path, address: &Option<Address>, reference: Option<PathBuf>) -> Result<Device> {
    let file = DeviceFile::load(path)?;
    let address = address.clone().or(file.address);
    let reference = reference.unwrap_or(file.reference);
    let file = DeviceFile { address, reference, ..file };
    let device = Device::from_file(&file, path)?;
    warn_if_exposed(&file.key);
    Ok(device)
}
