//! The `reset`, `heal`, `erase`, `update` and `feed` commands. Each `run` returns the exit code.

use std::io::BufRead;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hydra_files::typed::printable;
use hydra_files::{DataPackage, DeviceFile, Package, terminal};
use hydra_verifier::fleet::model::Work;
use hydra_verifier::fleet::{Database, JobRequest, Selection, SignedRelease};
use hydra_verifier::recovery::{Effect, Operation, Patch, Update as UpdateOperation};
use hydra_verifier::text::count;

use crate::arguments::{DeviceArguments, ReleaseArguments, Soak, load};
use crate::attest::AppraisalArguments;
use crate::output::{id_or_count, warn};
use crate::progress::Display;
use crate::targets::{NO_TARGET, OpenDatabase, OperationOptions, Targets};

pub const EXIT_CODES: &str = "Exit codes: 0 a fresh measurement shows it done, 1 compromised, \
    2 bad arguments or files, 3 unreachable, 4 refused, rolled back or not shown";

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
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

#[derive(Args)]
pub struct Update {
    #[command(flatten)]
    release: ReleaseArguments,
    #[command(flatten)]
    soak: Soak,
    #[command(flatten)]
    targets: Targets,
}

#[derive(Args)]
pub struct Feed {
    #[command(flatten)]
    device: DeviceArguments,
    #[command(flatten)]
    appraisal: AppraisalArguments,
    #[command(flatten)]
    options: OperationOptions,
}

impl Targets {
    pub fn reset(self, db: OpenDatabase) -> Result<u8> {
        self.run(db, Operation::Reset, Work::Reset)
    }

    fn run(self, db: OpenDatabase, operation: Operation, work: Work) -> Result<u8> {
        let Some(path) = &self.device else { return self.in_fleet(&db()?, work, None, |_| Ok(())) };
        let device = load(path, &self.address)?;
        self.options.report(&self.options.carry_out(path, &device, &self.appraisal, &operation)?)
    }

    /// Stores a job for each selected device, and waits for the watcher to finish them. `confirm`
    /// is shown the devices' ids first, and can stop the operation.
    fn in_fleet(
        self,
        db: &Database,
        work: Work,
        release: Option<&SignedRelease>,
        confirm: impl FnOnce(&[String]) -> Result<()>,
    ) -> Result<u8> {
        let selection = self.fleet.selection().context(NO_TARGET)?;
        let timeouts = self.options.timeouts.into();
        let mut request = JobRequest { work, release, selection, timeouts, dry_run: true };
        let mut fleet = db.open()?;
        let planned = fleet.queue_jobs(&request)?.0;
        for skipped in &planned.skipped {
            warn(format!("passing over: {}", skipped.reason));
        }
        if self.fleet.dry_run {
            self.options.format.print(&planned, |table, planned| {
                planned.devices.iter().for_each(|id| table.row(&[id]));
                let verb = request.work.name();
                let whom = count(planned.devices.len() as u64, "device");
                table.row(&[&format!("That would {verb} {whom}. Nothing was changed.")]);
            })?;
            return Ok(0);
        }
        let is_any = !planned.devices.is_empty();
        ensure!(is_any, "no device that can take a command meets those conditions");
        confirm(&planned.devices)?;
        // Only the devices that were confirmed are acted on, whatever has changed since.
        request.selection = Selection { ids: planned.devices, ..Selection::default() };
        request.dry_run = false;
        let jobs = fleet.queue_jobs(&request)?;
        let display = Display::of_devices(jobs.0.devices.len());
        let results = fleet.wait_for_jobs(&jobs, |done| display.devices_done(done))?;
        drop(display);
        // A skipped device counts as refused, so that the exit code does not claim success.
        let skipped = planned.skipped.first().map(|_| Effect::Refused);
        self.options.report_all(&results, skipped)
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
            return targets.in_fleet(&db()?, Work::Erase, None, |ids| {
                let whom = id_or_count(ids);
                ask(format!("all that is erasable, and any vault with its secrets, on {whom}"))
            });
        };
        let device = load(path, &targets.address)?;
        let pieces = device.reference.offers().erasable.iter().map(|piece| &*piece.name);
        let vault = device.reference.vault().map(|_| "every key and item in the vault");
        let names = Vec::from_iter(pieces.chain(vault));
        if !names.is_empty() {
            ask(format!("{} at {}", names.join(", "), device.address))?;
        }
        let Targets { options, appraisal, .. } = &targets;
        options.report(&options.carry_out(path, &device, appraisal, &Operation::Erase)?)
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
        let release = release.load()?;
        let Some(path) = &targets.device else {
            let work = Work::Update { release: release.reference.id(), soak };
            return targets.in_fleet(&db()?, work, Some(&release), |_| Ok(()));
        };
        let device = load(path, &targets.address)?;
        let file = DeviceFile::load(path)?;
        let data = data_for(&release, &file, path)?;
        let reference = release.contents();
        let given = data.as_ref().map(|data| data.parts(reference)).unwrap_or_default();
        let own = reference.read_per_device_bytes(&file.data, path, &given)?;
        let expected = reference.personalised(&own).expect("each part was read in its size");
        let running = Package::beside(&file.reference, &device.reference);
        let patch = running.map(|running| Patch::new(&running.image, &release.package.image));
        let operation = Operation::Update(UpdateOperation {
            patch: patch.map(Arc::new),
            package: release.package.clone().into(),
            data: data.map(Arc::new),
            expected: Arc::new(expected).into(),
            attempt: fastrand::u64(1..),
            soak,
        });
        let outcome = targets.options.carry_out(path, &device, &targets.appraisal, &operation)?;
        let new_reference =
            (reference.release() != device.reference.release()).then_some(reference);
        let new_data = (!given.is_empty()).then_some((reference, &own));
        if outcome.effect == Effect::Done
            && (new_reference.is_some() || new_data.is_some())
            && let Err(error) = DeviceFile::point_at(path, new_reference, new_data)
        {
            warn(format!("the device file still describes what the device ran before: {error}"));
        }
        if outcome.effect == Effect::Done
            && let Err(error) = release.package.save_beside(&file.reference, reference)
        {
            warn(format!("the next update will send more than it needs to: {error}"));
        }
        targets.options.report(&outcome)
    }
}

/// Reads the package of per-device bytes for the device in `file`, if the user has named any.
fn data_for(
    release: &SignedRelease,
    file: &DeviceFile,
    path: &Path,
) -> Result<Option<DataPackage>> {
    let Some(folder) = &release.data else { return Ok(None) };
    let reference = release.contents();
    let id = file.id.as_ref().with_context(|| format!("{} has no `id`", path.display()))?;
    let data = DataPackage::load(folder, id, reference, &release.package)?;
    let is_current = |name: &str, bytes: &[u8]| {
        let part = reference.parts().find(|part| part.name == name);
        let held = part.zip(file.data.get(name)).and_then(|(part, file)| part.read(file).ok());
        held.is_none_or(|held| held == bytes)
    };
    if let Some(part) = data.outdated_part(reference, is_current) {
        bail!("the package of {id} would take {part} back to earlier bytes; sign it again");
    }
    Ok(Some(data))
}

impl Feed {
    pub fn run(self) -> Result<u8> {
        let Self { device, appraisal, options } = &self;
        let outcome = options.carry_out(&device.file, &device.load()?, appraisal, &Operation::Feed);
        options.report(&outcome?)
    }
}
