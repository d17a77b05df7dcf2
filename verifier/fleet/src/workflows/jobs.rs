//! Queues jobs, and stores their progress and their ends. A watcher carries them out.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use hydra_files::{FileError, Package, Reference};
use serde::Serialize;

use super::actions::{Acted, NO_WATCHER, Selection, Skipped};
use crate::model::{Assignee, AutomaticAction, Begun, DeviceState, Job, Origin, Work};
use crate::store::Access;
use crate::transaction::{Edit, Fleet, ReferenceFile, View};
use hydra_verifier_core::Attestation;
use hydra_verifier_core::recovery::{Effect, Outcome, Timeouts};

/// How often a CLI command polls for the results of jobs or of a secret's delivery.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(100);

const WATCHER_STOPPED: &str =
    "the watcher has stopped; the next one goes on, and `history` will say how";
const JOB_REPLACED: &str = "it has had another command since; see `history`";

pub(crate) type WithJob = (DeviceState, Option<Job>);

pub struct SignedRelease {
    pub reference: ReferenceFile,
    pub package: Package,
    /// The folder with a package of new per-device bytes for each device that is to be updated.
    pub data: Option<PathBuf>,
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
pub(crate) struct JobRecord {
    pub device: i64,
    pub job: i64,
    pub begun: Begun,
    /// The device's attestation, if it could be measured.
    pub found: Option<Attestation>,
}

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
        Ok(Self { package: Package::load(folder, &reference.reference)?, reference, data: None })
    }

    /// Returns the reference, as it was read from its file.
    pub fn contents(&self) -> &Reference {
        &self.reference.reference
    }
}

impl View<'_> {
    /// Returns the latest job of the device with this number.
    pub(crate) fn job(&self, device: i64) -> Result<Option<Job>> {
        Ok(self.store.jobs(&[device])?.remove(&device))
    }

    pub(crate) fn with_jobs(&self, numbers: &[i64]) -> Result<Vec<WithJob>> {
        let mut jobs = self.store.jobs(numbers)?;
        let with_job = |device: DeviceState| {
            let job = jobs.remove(&device.number);
            (device, job)
        };
        Ok(self.store.devices(numbers)?.into_iter().map(with_job).collect())
    }

    /// Stores a new job for a device, in place of its `last` one.
    pub(crate) fn give_job(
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
                rollout.collect_job(device, last, &self.moment);
                self.store.set_rollout(&rollout)?;
            }
        }
        let mut job = None;
        self.update(device, |device, policy| {
            job = Some(device.new_job(last, work, terms, policy))
        })?;
        let mut job = job.expect("the rule has run");
        // The name is random, because a time could repeat after a restore or a calendar step.
        job.name = Some(fastrand::u64(1..));
        // An erase removes the stored secrets too, or the watcher would deliver them again.
        if job.work == Work::Erase
            && let Some(device) = self.device_by_number(device.number)?
        {
            self.forget_secrets(&device, |_| true)?;
        }
        self.store.set_job(device.number, &job).map(|()| job)
    }

    /// Stores what a job has found, and that it has begun. Returns false if the job has ended.
    pub(crate) fn begin_job(&self, record: &JobRecord) -> Result<bool> {
        let Some(device) = self.device_by_number(record.device)? else { return Ok(false) };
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
    pub(crate) fn end_job(&self, device: i64, number: i64, outcome: Outcome) -> Result<()> {
        let job = self.job(device)?.filter(|job| job.number == number && job.is_pending());
        let Some((mut job, state)) = job.zip(self.device_by_number(device)?) else {
            return Ok(());
        };
        let has_kept_data = match &job.work {
            Work::Update { release, .. } if outcome.effect == Effect::Done => {
                self.store.data_package(device, release)?.is_some()
            }
            _ => false,
        };
        if has_kept_data {
            self.store.settle_bytes(device)?;
        }
        self.update(&state, |state, policy| {
            state.device.edits += i64::from(has_kept_data);
            state.finish(&mut job, outcome, policy)
        })?;
        self.store.set_job(device, &job)
    }
}

impl Edit<'_, '_> {
    /// Adds a release with its signed image, and returns its id.
    pub(crate) fn add_signed(&mut self, release: &SignedRelease) -> Result<String> {
        let id = release.reference.id();
        self.add_release(&release.reference)?;
        self.store.set_package(&id, &release.package).map(|()| id)
    }

    fn queue_jobs(&mut self, request: &JobRequest) -> Result<QueuedJobs> {
        let JobRequest { work, release, selection, timeouts, dry_run } = request;
        let selected = self.select(selection)?;
        ensure!(self.moment.is_watched(), "{NO_WATCHER}, or name one device's file with --device");
        let mut last_jobs = self.store.jobs(&Vec::from_iter(selected.iter().map(|d| d.number)))?;
        let mut acted = Acted { dry_run: *dry_run, ..Acted::default() };
        let mut devices = Vec::new();
        for device in selected {
            let id = device.id.clone();
            let last = last_jobs.remove(&device.number);
            let reason = match last.as_ref().filter(|job| job.is_pending()) {
                _ if device.revoked => format!("the key of {id} is revoked"),
                Some(job) => format!("{id} has yet to finish its {}", job.work.name()),
                None => {
                    devices.push((device, last));
                    continue;
                }
            };
            // A device that a filter selected is skipped. One that was named fails the request.
            ensure!(selection.ids.is_empty(), "nothing was changed: {reason}");
            acted.skipped.push(Skipped { id, reason });
        }
        let may_go_on = *dry_run || !devices.is_empty();
        ensure!(may_go_on, "no device that can take a command meets those conditions");

        if let Some(release) = release {
            let id = self.add_signed(release)?;
            let mut assignees = devices.iter().map(|(device, _)| Assignee::Device(device.number));
            self.edit_policy(|policy| assignees.try_for_each(|to| policy.assign(&id, &to)))?;
            self.set_data(release, &Vec::from_iter(devices.iter().map(|(device, _)| device)))?;
            // Giving a device new bytes has changed its stored state.
            devices = self.with_jobs(&Vec::from_iter(devices.iter().map(|(d, _)| d.number)))?;
        }
        let terms = (Origin::Operator, *timeouts);
        let mut jobs = Vec::new();
        acted.devices = Vec::from_iter(devices.iter().map(|(device, _)| device.id.clone()));
        for (device, last) in devices {
            let job = self.give_job(&device, last.as_ref(), work.clone(), terms)?;
            jobs.push((device.number, job.number));
        }
        Ok(QueuedJobs(acted, jobs))
    }
}

impl Fleet {
    /// Queues the jobs for all selected devices, or for none.
    pub fn queue_jobs(&mut self, request: &JobRequest) -> Result<QueuedJobs> {
        self.change_unless(request.dry_run, |edit| edit.queue_jobs(request))
    }

    /// Waits until every job has ended. `progress` is told how many have.
    pub fn wait_for_jobs(
        &mut self,
        QueuedJobs(acted, jobs): &QueuedJobs,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<JobResult>> {
        let mut pending = Vec::from_iter(acted.devices.iter().zip(jobs.iter().copied()));
        let mut results = Vec::new();
        while !pending.is_empty() {
            std::thread::sleep(POLL_INTERVAL);
            self.read(|view| {
                ensure!(view.moment.is_watched(), WATCHER_STOPPED);
                let busy = view.store.devices_with_jobs()?;
                let ended = pending.extract_if(.., |(_, (d, _))| busy.binary_search(d).is_err());
                let ended = Vec::from_iter(ended);
                let devices = Vec::from_iter(ended.iter().map(|(_, (device, _))| *device));
                let mut latest = view.store.jobs(&devices)?;
                for (id, (device, number)) in ended {
                    let job = latest.remove(&device).filter(|job| job.number == number);
                    let outcome = match job.and_then(|job| job.end) {
                        Some((_, outcome)) => outcome,
                        None => Outcome::new(Effect::Inconclusive, JOB_REPLACED),
                    };
                    results.push(JobResult { id: id.clone(), outcome });
                }
                Ok(())
            })?;
            progress(results.len());
        }
        results.sort_by(|a, b| (a.outcome.effect, &a.id).cmp(&(b.outcome.effect, &b.id)));
        Ok(results)
    }

    /// Queues the automatic action for one device that is due for it and that `is_own` accepts.
    /// Returns whether there was such a device.
    pub(crate) fn queue_automatic_action(
        &mut self,
        action: &AutomaticAction,
        timeouts: Timeouts,
        is_own: impl Fn(i64) -> bool,
    ) -> Result<bool> {
        let find = |view: &View| -> Result<Option<WithJob>> {
            let mut numbers = view.store.devices_with_findings()?;
            numbers.retain(|number| is_own(*number));
            let mut due = view.with_jobs(&numbers)?;
            due.retain(|(device, last)| action.is_due(device, last.as_ref(), &view.moment));
            // The longest wait goes first, so a device that keeps being infected starves no other.
            Ok(due.into_iter().min_by_key(|(_, last)| last.as_ref()?.last_automatic_ms))
        };
        if self.read(find)?.is_none() {
            return Ok(false);
        }
        self.access(Access::Write, |view| {
            let Some((device, last)) = find(view)? else { return Ok(false) };
            let terms = (Origin::Automatic, timeouts);
            view.give_job(&device, last.as_ref(), action.work.clone(), terms).map(|_| true)
        })
    }
}
