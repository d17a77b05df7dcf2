//! `reset`, `heal`, `erase`, `update` and `feed`, at one device's file or at devices of the fleet.

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_files::typed::{Address, printable};
use hydra_files::{DeviceFile, Package, terminal};
use hydra_verifier::Device;
use hydra_verifier::fleet::model::{Filter, Work};
use hydra_verifier::fleet::{Database, JobOrder, JobResult, Selection, SignedRelease};
use hydra_verifier::recovery::{Effect, Outcome, Task, Update as UpdateTask};
use hydra_verifier::text::{count, places, size};

use crate::arguments::{FilterArguments, PatienceArguments, Soak, warn_if_exposed};
use crate::output::{Format, Table, warn};
use crate::progress::Display;

pub const EXIT_CODES: &str = "Exit codes: 0 a fresh measurement shows it done, 1 compromised, 2 bad arguments or files, \
    3 unreachable, 4 refused, rolled back or not shown";

/// One device's file, or some of the fleet.
#[derive(Args)]
pub struct Targets {
    /// A device file. Without it, the running watcher does the work, and the history records it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ids", "FilterArguments", "dry_run"])]
    device: Option<PathBuf>,
    /// Reach that device here, and not where its file says
    #[arg(long, value_name = "HOST:PORT", requires = "device", conflicts_with_all = ["ids", "FilterArguments"])]
    address: Option<Address>,
    /// The ids of devices of the fleet. Without any, all that meet the conditions
    #[arg(value_name = "DEVICE")]
    ids: Vec<String>,
    #[command(flatten)]
    filter: FilterArguments,
    /// List those devices, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    how: How,
}

#[derive(Args)]
struct How {
    #[command(flatten)]
    patience: PatienceArguments,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Heal {
    #[command(flatten)]
    targets: Targets,
    /// Restart this domain even if none of its pages differs
    #[arg(long, value_name = "NAME")]
    pd: Vec<String>,
}

#[derive(Args)]
pub struct Erase {
    #[command(flatten)]
    targets: Targets,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

#[derive(Args)]
pub struct Update {
    /// The folder of a release that `hydra-image sign` has signed
    #[arg(long, value_name = "FOLDER")]
    release: PathBuf,
    #[command(flatten)]
    soak: Soak,
    #[command(flatten)]
    targets: Targets,
}

#[derive(Args)]
pub struct Feed {
    /// The device file
    #[arg(long, value_name = "FILE")]
    device: PathBuf,
    /// Reach the device here, and not where the device file says
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<Address>,
    #[command(flatten)]
    how: How,
}

type OpenDatabase<'a> = &'a dyn Fn() -> Result<Database>;

impl Targets {
    /// Like each `run` here, it returns the exit code.
    pub fn reset(self, db: OpenDatabase) -> Result<u8> {
        self.run(db, Task::Reset, Work::Reset)
    }

    fn run(self, db: OpenDatabase, task: Task, work: Work) -> Result<u8> {
        match &self.device {
            Some(path) => self.how.at_device(&load(path, &self.address, None)?, &task),
            None => self.in_fleet(&db()?, work, None, |_| Ok(())),
        }
    }

    /// `confirm` is shown the devices' ids first.
    fn in_fleet(
        self,
        db: &Database,
        work: Work,
        release: Option<&SignedRelease>,
        confirm: impl FnOnce(&[String]) -> Result<()>,
    ) -> Result<u8> {
        let (ids, filter, format) = (self.ids, Filter::from(self.filter), self.how.format);
        ensure!(
            !ids.is_empty() || !filter.is_empty(),
            "give --device FILE, name devices of the fleet, or select them with --group or --verdict"
        );
        let (selection, patience) =
            (Selection { ids, filter, skip_unfit: false }, self.how.patience.into());
        let (mut order, mut fleet) =
            (JobOrder { work, release, selection, patience, dry_run: true }, db.open()?);
        let planned = fleet.order(&order)?.0;
        planned
            .skipped
            .iter()
            .for_each(|skipped| warn(format!("passing over: {}", skipped.reason)));
        if self.dry_run {
            return format
                .print(&planned, |table, planned| {
                    planned.devices.iter().for_each(|id| table.row(&[id]));
                    let whom = count(planned.devices.len() as u64, "device");
                    table.row(&[&format!(
                        "That would {} {whom}. Nothing was changed.",
                        order.work.name()
                    )]);
                })
                .map(|()| 0);
        }
        ensure!(
            !planned.devices.is_empty(),
            "no device that can take a command meets those conditions"
        );
        confirm(&planned.devices)?;
        // Exactly those that were shown, whatever has happened since.
        (order.selection, order.dry_run) =
            (Selection { ids: planned.devices, ..Selection::default() }, false);
        let ordered = fleet.order(&order)?;
        let display = Display::of_devices(ordered.0.devices.len());
        let results = fleet.wait_for_jobs(&ordered, |done| display.devices_done(done))?;
        drop(display);
        format.print(&results, |table, results| {
            table.headings("DEVICE, RESULT, WHY");
            for JobResult { id, outcome } in results {
                table.row(&[id, &outcome.effect, &outcome.reason]);
            }
        })?;
        // A device that was passed over has shown nothing.
        let skipped = planned.skipped.first().map(|_| Effect::Refused);
        Ok(results
            .iter()
            .map(|result| result.outcome.effect)
            .chain(skipped)
            .min()
            .map_or(0, Effect::exit_code))
    }
}

impl How {
    fn at_device(&self, device: &Device, task: &Task) -> Result<u8> {
        self.report(&self.carry_out(device, task)?)
    }

    fn carry_out(&self, device: &Device, task: &Task) -> Result<Outcome> {
        let mut display = Display::of_one_device();
        Ok(device.recover(task, self.patience.into(), &mut |progress| display.show(progress))?)
    }

    fn report(&self, outcome: &Outcome) -> Result<u8> {
        self.format.print(outcome, |table: &mut Table, outcome| {
            table.row(&[&format!("{}: {}", outcome.effect, outcome.reason)]);
            places(&outcome.pages).for_each(|place| table.row(&[&"  pages", &place]));
            outcome.release.iter().for_each(|release| table.row(&[&"  release", release]));
            outcome.boot_id.iter().for_each(|boot_id| table.row(&[&"  boot id", boot_id]));
            let seconds = Duration::from_millis(outcome.elapsed_ms).as_secs_f64();
            table.row(&[&"  moved", &format!("{} in {seconds:.1} s", size(outcome.bytes))]);
        })?;
        Ok(outcome.effect.exit_code())
    }
}

/// The device in a file, as it is to be with `reference` if that is given.
fn load(path: &Path, address: &Option<Address>, reference: Option<PathBuf>) -> Result<Device> {
    let file = DeviceFile::load(path)?;
    let (address, reference) =
        (address.clone().or(file.address), reference.unwrap_or(file.reference));
    let file = DeviceFile { address, reference, ..file };
    let device = Device::from_file(&file, path)?;
    warn_if_exposed(&file.key);
    Ok(device)
}

impl Heal {
    pub fn run(self, db: OpenDatabase) -> Result<u8> {
        self.targets.run(db, Task::Heal(self.pd.clone()), Work::Heal(self.pd))
    }
}

impl Erase {
    pub fn run(self, db: OpenDatabase) -> Result<u8> {
        let Self { targets, yes } = self;
        let ask = |what: String| if yes { Ok(()) } else { confirm(&what) };
        let Some(path) = &targets.device else {
            let whom = |ids: &[String]| {
                if let [id] = ids { id.clone() } else { count(ids.len() as u64, "device") }
            };
            return targets.in_fleet(&db()?, Work::Erase, None, |ids| {
                ask(format!("all that is erasable on {}", whom(ids)))
            });
        };
        let device = load(path, &targets.address, None)?;
        let names =
            Vec::from_iter(device.reference.offers().erasable.iter().map(|piece| &*piece.name));
        if !names.is_empty() {
            ask(format!("{} at {}", names.join(", "), device.address))?;
        }
        targets.how.at_device(&device, &Task::Erase)
    }
}

fn confirm(what: &str) -> Result<()> {
    terminal::err(format_args!("This wipes {}, for good. To go on, type erase:", printable(what)));
    let answer =
        std::io::stdin().lock().lines().next().transpose().context("cannot read the answer")?;
    let agrees = answer.is_some_and(|answer| answer.trim().eq_ignore_ascii_case("erase"));
    ensure!(agrees, "nothing was erased; in a script, give --yes");
    Ok(())
}

impl Update {
    pub fn run(self, db: OpenDatabase) -> Result<u8> {
        let Self { release, soak: Soak { soak }, targets } = self;
        let Some(path) = &targets.device else {
            let release = SignedRelease::load(&release)?;
            let work = Work::Update { release: release.reference.id(), soak };
            return targets.in_fleet(&db()?, work, Some(&release), |_| Ok(()));
        };
        let (device, file) = (load(path, &targets.address, None)?, release.join("reference.bin"));
        let expected = load(path, &targets.address, Some(file.clone()))?.reference;
        let (package, attempt) = (Package::load(&release, &expected)?.into(), fastrand::u64(1..));
        let is_other = expected.release() != device.reference.release();
        let outcome = targets.how.carry_out(
            &device,
            &Task::Update(UpdateTask { package, expected: expected.into(), attempt, soak }),
        )?;
        if outcome.effect == Effect::Shown
            && is_other
            && let Err(error) =
                hydra_files::Reference::load(&file).and_then(|new| DeviceFile::point_at(path, &new))
        {
            warn(format!("the device file still names the old reference: {error}"));
        }
        targets.how.report(&outcome)
    }
}

impl Feed {
    pub fn run(self) -> Result<u8> {
        self.how.at_device(&load(&self.device, &self.address, None)?, &Task::Feed)
    }
}
