//! Queues jobs, and stores their progress and their ends. A watcher carries them out.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hydra_files::{FileError, Package};
use serde::Serialize;

use super::action::{Acted, NO_WATCHER, Selection, Skipped};
use super::edit::{Edit, ReferenceFile};
use super::handle::Fleet;
use super::model::{Assignee, Begun, DeviceState, Job, Origin, Remedy, Work};
use super::store::Access;
use super::view::View;
use hydra_verifier_core::Attestation;
use hydra_verifier_core::recovery::{Effect, Outcome, Timeouts};

/// How often a CLI command polls for the results of jobs or of a secret's delivery.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The contents of a signed release's folder.
pub struct SignedRelease {
    pub reference: ReferenceFile,
    package: Package,
}

/// A request to give several devices the same job.
pub struct JobRequest<'a> {
    pub work: Work,
    /// The release to install, if the work is an update.
    pub release: Option<&'a SignedRelease>,
    pub selection: Selection,
    pub timeouts: Timeouts,
    pub dry_run: bool,
}

/// The outcome of a [`JobRequest`], with each device's number and its job's number.
pub struct QueuedJobs(pub Acted, Vec<(i64, i64)>);

/// What a job stores before each command that could destroy evidence.
#[derive(Clone)]
pub(super) struct JobRecord {
    pub device: i64,
    pub job: i64,
    pub begun: Begun,
    /// The device's attestation, if it could be measured.
    pub found: Option<Attestation>,
}

/// How one device's job has ended.
#[derive(Serialize)]
pub struct JobResult {
    pub id: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl SignedRelease {
    /// Reads a release's folder, and checks that its files belong together.
    pub fn load(folder: &Path) -> Result<Self, FileError> {
        let reference = ReferenceFile::load(&folder.join("reference.bin"))?;
        Ok(Self { package: Package::load(folder, &reference.reference)?, reference })
    }
}

impl View<'_> {
    /// Returns the latest job of the device with this number.
    pub(super) fn job(&self, device: i64) -> Result<Option<Job>> {
        Ok(self.store.jobs(&[device])?.remove(&device))
    }

    /// Stores a new job for a device, in place of its `last` one.
    pub(super) fn give_job(
        &self,
        device: &DeviceState,
        last: Option<&Job>,
        work: Work,
        terms: (Origin, Timeouts),
    ) -> Result<Job> {
        // Only a device's latest job is stored, so a roll-out must collect its own job first.
        if last.is_some_and(|last| last.origin == Origin::Rollout) && terms.0 != Origin::Rollout {
            let mut rollouts = self.store.rollouts()?;
            rollouts.retain(|rollout| rollout.busy.contains_key(&device.number));
            for mut rollout in rollouts {
                rollout.collect(device, last, &self.moment);
                self.store.set_rollout(&rollout)?;
            }
        }
        let mut job = None;
        self.update(device, |device, policy| job = Some(device.order(last, work, terms, policy)))?;
        let mut job = job.expect("the rule has run");
        // The name is random, because a time could repeat after a restore or a calendar step.
        job.name = Some(fastrand::u64(1..));
        if job.work == Work::Erase {
            // Forget the device's secrets too, or the watcher would deliver them again.
            let mut again = self.store.devices(&[device.number])?.into_iter();
            again.try_for_each(|device| self.forget_secrets(&device, |_| true).map(drop))?;
        }
        self.store.set_job(device.number, &job).map(|()| job)
    }

    /// Stores what a job has found, and that it has begun. Returns false if the job has ended.
    pub(super) fn begin_job(&self, record: &JobRecord) -> Result<bool> {
        let Some(device) = self.store.devices(&[record.device])?.pop() else { return Ok(false) };
        if let Some(found) = &record.found {
            self.update(&device, |device, policy| device.record_before_command(found, policy))?;
        }
        let job = self.job(record.device)?;
        let Some(mut job) = job.filter(|job| job.number == record.job && job.is_pending()) else {
            return Ok(false);
        };
        if job.begun.is_none() {
            job.begun = Some(record.begun.clone());
            self.store.set_job(record.device, &job)?;
        }
        Ok(true)
    }

    /// Ends the job with this number, unless it has ended already.
    pub(super) fn end_job(&self, device: i64, number: i64, outcome: Outcome) -> Result<()> {
        let job = self.job(device)?.filter(|job| job.number == number && job.is_pending());
        let Some((mut job, state)) = job.zip(self.store.devices(&[device])?.pop()) else {
            return Ok(());
        };
        self.update(&state, |state, policy| state.finish(&mut job, outcome, policy))?;
        self.store.set_job(device, &job)
    }
}

impl Edit<'_, '_> {
    /// Adds a release with its signed image, and returns its id.
    pub(super) fn add_signed(&mut self, release: &SignedRelease) -> Result<String> {
        let id = release.reference.id();
        self.add_release(&release.reference)?;
        self.store.set_package(&id, &release.package).map(|()| id)
    }

    fn order(&mut self, order: &JobRequest) -> Result<QueuedJobs> {
        let JobRequest { work, selection, timeouts: patience, dry_run, .. } = order;
        let mut devices = self.select(selection)?;
        ensure!(self.moment.is_watched(), "{NO_WATCHER}, or name one device's file with --device");
        let last = self.store.jobs(&Vec::from_iter(devices.iter().map(|device| device.number)))?;
        let objection = |device: &DeviceState| match last
            .get(&device.number)
            .filter(|job| job.is_pending())
        {
            _ if device.revoked => Some(format!("the key of {} is revoked", device.id)),
            Some(job) => Some(format!("{} has yet to finish its {}", device.id, job.work.name())),
            None => None,
        };
        let mut acted = Acted { dry_run: *dry_run, ..Acted::default() };
        for device in &devices {
            match objection(device) {
                Some(reason) if selection.ids.is_empty() => {
                    acted.skipped.push(Skipped { id: device.id.clone(), reason })
                }
                Some(reason) => bail!("nothing was changed: {reason}"),
                None => acted.devices.push(device.id.clone()),
            }
        }
        devices.retain(|device| objection(device).is_none());
        ensure!(
            *dry_run || !devices.is_empty(),
            "no device that can take a command meets those conditions"
        );

        if let Some(release) = order.release {
            let id = self.add_signed(release)?;
            let mut assignees = devices.iter().map(|device| Assignee::Device(device.number));
            self.edit_policy(|policy| {
                assignees.try_for_each(|assignee| policy.assign(&id, &assignee))
            })?;
        }
        let give = |device: &DeviceState| {
            let job = self.give_job(
                device,
                last.get(&device.number),
                work.clone(),
                (Origin::Operator, *patience),
            )?;
            Ok((device.number, job.number))
        };
        Ok(QueuedJobs(acted, devices.iter().map(give).collect::<Result<_>>()?))
    }
}

impl Fleet {
    /// Queues the jobs for all selected devices, or for none.
    pub fn order(&mut self, order: &JobRequest) -> Result<QueuedJobs> {
        match order.dry_run {
            true => self.rehearse(|edit| edit.order(order)),
            false => self.change(|edit| edit.order(order)),
        }
    }

    /// Waits until every job has ended. `progress` is told how many have.
    pub fn wait_for_jobs(
        &mut self,
        QueuedJobs(acted, jobs): &QueuedJobs,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<JobResult>> {
        let (mut pending, mut results): (Vec<_>, _) =
            (acted.devices.iter().zip(jobs).collect(), Vec::new());
        while !pending.is_empty() {
            std::thread::sleep(POLL_INTERVAL);
            let (latest, busy) = self.read(|view| {
                ensure!(
                    view.moment.is_watched(),
                    "the watcher has stopped; the next one goes on, and `history` will say how"
                );
                let busy = view.store.devices_with_jobs()?;
                let idle = pending
                    .iter()
                    .map(|(_, (device, _))| *device)
                    .filter(|d| busy.binary_search(d).is_err());
                Ok((view.store.jobs(&Vec::from_iter(idle))?, busy))
            })?;
            for (id, (device, number)) in
                pending.extract_if(.., |(_, (device, _))| busy.binary_search(device).is_err())
            {
                let end = latest
                    .get(device)
                    .filter(|job| job.number == *number)
                    .and_then(|job| job.end.clone());
                let unknown = || {
                    Outcome::new(
                        Effect::Inconclusive,
                        "it has had another command since; see `history`",
                    )
                };
                results.push(JobResult {
                    id: id.clone(),
                    outcome: end.map_or_else(unknown, |(_, outcome)| outcome),
                });
            }
            progress(results.len());
        }
        results.sort_by(|a, b| (a.outcome.effect, &a.id).cmp(&(b.outcome.effect, &b.id)));
        Ok(results)
    }

    /// Queues the automatic action for one device that is due for it and that `is_own` accepts.
    /// Returns whether there was such a device.
    pub(super) fn apply_remedy(
        &mut self,
        remedy: &Remedy,
        patience: Timeouts,
        is_own: impl Fn(i64) -> bool,
    ) -> Result<bool> {
        let find = |view: &View| -> Result<Option<(DeviceState, Option<Job>)>> {
            let mut numbers = view.store.devices_with_findings()?;
            numbers.retain(|number| is_own(*number));
            let mut jobs = view.store.jobs(&numbers)?;
            let all = view
                .store
                .devices(&numbers)?
                .into_iter()
                .map(|device| (jobs.remove(&device.number), device));
            let due =
                all.filter(|(last, device)| remedy.is_due(device, last.as_ref(), &view.moment));
            // The one that has waited longest, so that one that is infected again and again starves none.
            Ok(due
                .min_by_key(|(last, _)| last.as_ref().and_then(|job| job.last_remedy_watched_ms))
                .map(|(last, device)| (device, last)))
        };
        if self.read(find)?.is_none() {
            return Ok(false);
        }
        self.access(Access::Write, |view| {
            let Some((device, last)) = find(view)? else { return Ok(false) };
            view.give_job(&device, last.as_ref(), remedy.work.clone(), (Origin::Remedy, patience))
                .map(|_| true)
        })
    }
}
