//! `reset`, `heal`, `erase`, `update` and `feed`, at one device's file or at devices of the fleet.

use std::io::BufRead;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_files::typed::{Address, printable};
use hydra_files::{DeviceFile, Package, terminal};
use hydra_verifier::fleet::model::Work;
use hydra_verifier::fleet::{Database, JobRequest, Selection, SignedRelease};
use hydra_verifier::recovery::{Effect, Operation, Update as UpdateOperation};
use hydra_verifier::text::count;

use crate::arguments::Soak;
use crate::attest::AppraisalArguments;
use crate::output::warn;
use crate::progress::Display;
use crate::targets::{How, NO_TARGET, OpenDatabase, Targets, load};

pub const EXIT_CODES: &str = "Exit codes: 0 a fresh measurement shows it done, 1 compromised, 2 bad arguments or files, \
    3 unreachable, 4 refused, rolled back or not shown";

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
    appraisal: AppraisalArguments,
    #[command(flatten)]
    how: How,
}

impl Targets {
    /// Like each `run` here, it returns the exit code.
    pub fn reset(self, db: OpenDatabase) -> Result<u8> {
        self.run(db, Operation::Reset, Work::Reset)
    }

    fn run(self, db: OpenDatabase, task: Operation, work: Work) -> Result<u8> {
        match &self.device {
            Some(path) => {
                self.how.at_device(path, &load(path, &self.address, None)?, &self.appraisal, &task)
            }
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
        let selection = self.selection().context(NO_TARGET)?;
        let patience = self.how.timeouts.into();
        let format = &self.how.format;
        let mut order = JobRequest { work, release, selection, timeouts: patience, dry_run: true };
        let mut fleet = db.open()?;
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
        order.selection = Selection { ids: planned.devices, ..Selection::default() };
        order.dry_run = false;
        let ordered = fleet.order(&order)?;
        let display = Display::of_devices(ordered.0.devices.len());
        let results = fleet.wait_for_jobs(&ordered, |done| display.devices_done(done))?;
        drop(display);
        // A device that was passed over has shown nothing.
        let skipped = planned.skipped.first().map(|_| Effect::Refused);
        self.how.report_all(&results, skipped)
    }
}

impl Heal {
    pub fn run(self, db: OpenDatabase) -> Result<u8> {
        self.targets.run(db, Operation::Heal(self.pd.clone()), Work::Heal(self.pd))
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
                ask(format!(
                    "all that is erasable, and any vault with its secrets, on {}",
                    whom(ids)
                ))
            });
        };
        let device = load(path, &targets.address, None)?;
        let pieces = device.reference.offers().erasable.iter().map(|piece| &*piece.name);
        let vault = device.reference.vault().map(|_| "every key and item in the vault");
        let names = Vec::from_iter(pieces.chain(vault));
        if !names.is_empty() {
            ask(format!("{} at {}", names.join(", "), device.address))?;
        }
        targets.how.at_device(path, &device, &targets.appraisal, &Operation::Erase)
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
        let device = load(path, &targets.address, None)?;
        let file = release.join("reference.bin");
        let expected = load(path, &targets.address, Some(file.clone()))?.reference;
        let package = Package::load(&release, &expected)?.into();
        let attempt = fastrand::u64(1..);
        let is_other = expected.release() != device.reference.release();
        let outcome = targets.how.carry_out(
            path,
            &device,
            &targets.appraisal,
            &Operation::Update(UpdateOperation {
                package,
                expected: expected.into(),
                attempt,
                soak,
            }),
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
        let device = load(&self.device, &self.address, None)?;
        self.how.at_device(&self.device, &device, &self.appraisal, &Operation::Feed)
    }
}
