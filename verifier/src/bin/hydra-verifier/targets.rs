//! The arguments and output that all operations share, on one device or on devices of the fleet.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use hydra_files::typed::Address;
use hydra_verifier::fleet::{Database, JobResult};
use hydra_verifier::recovery::{Effect, Operation, Outcome};
use hydra_verifier::text::{places, size};
use hydra_verifier::{Device, WriteCursor};

use crate::arguments::{FleetArguments, TimeoutArguments};
use crate::attest::AppraisalArguments;
use crate::output::{Format, Table};
use crate::progress::Display;

pub const NO_TARGET: &str =
    "give --device FILE, name devices of the fleet, or select them with --group or --verdict";

pub type OpenDatabase<'a> = &'a dyn Fn() -> Result<Database>;

/// Either one device file, or a selection of the fleet's devices.
#[derive(Args)]
pub struct Targets {
    /// A device file. Without it, the running watcher does the work, and the history records it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ids", "FilterArguments", "dry_run"])]
    pub device: Option<PathBuf>,
    /// Reach that device at this address instead of the one in its file
    #[arg(long, value_name = "HOST:PORT", requires = "device", conflicts_with_all = ["ids", "FilterArguments"])]
    pub address: Option<Address>,
    #[command(flatten)]
    pub fleet: FleetArguments,
    #[command(flatten)]
    pub appraisal: AppraisalArguments,
    #[command(flatten)]
    pub options: OperationOptions,
}

/// How long to wait for an operation, and how to print its outcome.
#[derive(Args)]
pub struct OperationOptions {
    #[command(flatten)]
    pub timeouts: TimeoutArguments,
    #[command(flatten)]
    pub format: Format,
}

impl OperationOptions {
    /// Carries out an operation on `device`, which was loaded from `path`.
    pub fn carry_out(
        &self,
        path: &Path,
        device: &Device,
        appraisal: &AppraisalArguments,
        operation: &Operation,
    ) -> Result<Outcome> {
        let cursor = WriteCursor::load(&appraisal.cursor_file(path))?;
        let mut display = Display::of_one_device();
        let mut show = |progress| display.show(progress);
        let timeouts = self.timeouts.into();
        Ok(device.recover_with(operation, timeouts, cursor, appraisal.load_time, &mut show)?)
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

    /// Prints the results, and returns the exit code of the worst among them and `also`.
    pub fn report_all(&self, results: &[JobResult], also: Option<Effect>) -> Result<u8> {
        self.format.print(&results, |table, results| {
            table.headings("DEVICE, RESULT, WHY");
            for JobResult { id, outcome } in *results {
                table.row(&[id, &outcome.effect, &outcome.reason]);
            }
        })?;
        let worst = results.iter().map(|result| result.outcome.effect).chain(also).min();
        Ok(worst.map_or(0, Effect::exit_code))
    }
}
