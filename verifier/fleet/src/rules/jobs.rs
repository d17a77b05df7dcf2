//! The rules for jobs: how one is made and ended, and when an automatic action is due.

use std::time::Duration;

use super::transition::Transition;
use super::verdict::{Age, age};
use crate::model::{
    self, AlertKind, AutomaticAction, Cause, DeviceState, EventKind, Job, Moment, Observations,
    OpenFinding, Origin, Policy, Work, millis,
};
use hydra_verifier_core::recovery::{Effect, Outcome, Timeouts};

/// How long a job may wait to begin. Nobody expects a reset or an erase to happen days after it was
/// asked for. Updates are exempt.
const MAX_JOB_AGE: Duration = Duration::from_hours(1);

impl Transition {
    /// Makes the job that follows `last`, and logs that it was asked for.
    pub fn new_job(
        &mut self,
        last: Option<&Job>,
        mut work: Work,
        (origin, timeouts): (Origin, Timeouts),
        policy: &Policy,
    ) -> Job {
        if let Work::Heal(domains) = &mut work {
            // The code that made a restored write may live on in its domain's data, so restart it.
            let findings =
                self.device.findings.iter().filter(|finding| is_restored(&self.device, finding));
            domains.extend(findings.flat_map(|finding| &finding.pages).map(|run| run.pd.clone()));
            domains.dedup();
        }
        let what = match &work {
            Work::Update { release, .. } => format!("update to {}", policy.name_of(release)),
            _ => work.name().into(),
        };
        let who = match origin {
            Origin::Operator => "",
            Origin::Automatic => " by the watcher, because of a finding",
            Origin::Rollout => " by a roll-out",
        };
        self.log(EventKind::Command, format!("{what} was asked for{who}"));
        let owner = self.moment.owner(self.device.number, self.device.claimed_by);
        Job {
            number: last.map_or(1, |last| last.number + 1),
            work,
            origin,
            timeouts,
            asked_ms: self.moment.now.calendar.0,
            asked_watched_ms: self.moment.watched_ms,
            asked_of: owner.map(|watcher| watcher.run),
            name: None,
            begun: None,
            end: None,
            rechecks_at_end: 0,
            findings_at_end: None,
            last_commanded_boot: last.and_then(|job| job.last_commanded_boot.clone()),
            last_automatic_ms: (origin == Origin::Automatic)
                .then_some(self.moment.watched_ms)
                .or(last.and_then(|job| job.last_automatic_ms)),
        }
    }

    /// Ends a job, and has the device attested again. Findings stay, whatever the job has cleaned.
    pub fn finish(&mut self, job: &mut Job, outcome: Outcome, policy: &Policy) {
        let text = format!("{}: {}: {}", job.work.name(), outcome.effect, outcome.reason);
        self.log_pages(EventKind::Command, text, outcome.pages.clone());
        if outcome.effect == Effect::RolledBack {
            self.alert(policy, AlertKind::Rollback).reason = Some(outcome.reason.clone());
        }
        self.recheck();
        job.rechecks_at_end = self.device.rechecks;
        let findings = self.device.findings.iter();
        job.findings_at_end = Some(findings.map(|finding| finding.since.seconds()).collect());
        if job.may_reboot() && outcome.boot_id.is_some() {
            job.last_commanded_boot = outcome.boot_id.clone();
        }
        job.end = Some((self.moment.now.calendar.0, outcome));
    }
}

/// Returns whether the finding is a restored write in the release that the device runs now.
fn is_restored(device: &DeviceState, finding: &OpenFinding) -> bool {
    finding.cause == Cause::RestoredWrite
        && Some(&finding.release) == device.observations.release.as_ref()
}

impl Job {
    /// Returns whether the job is too old for any command to be sent.
    pub fn has_lapsed(&self, moment: &Moment) -> bool {
        let mut age_ms = moment.watched_ms - self.asked_watched_ms;
        // The fleet's clock stands still while no watcher runs, and only the calendar can tell how
        // long that was. If the calendar is wrong, refusing the job is the safe mistake.
        if !moment.alive().any(|watcher| Some(watcher.run) == self.asked_of) {
            age_ms = age_ms.max((moment.now.calendar.0 - self.asked_ms).abs());
        }
        !matches!(self.work, Work::Update { .. }) && age_ms > millis(MAX_JOB_AGE)
    }

    fn may_reboot(&self) -> bool {
        self.begun.is_some() && matches!(self.work, Work::Reset | Work::Update { .. })
    }

    /// Returns whether a job caused the reboot between the `old` observations and a `new` outcome.
    pub(super) fn explains_reboot(&self, old: &Observations, new: &model::Outcome) -> bool {
        let is_its_own = self.end.as_ref().is_none_or(|(_, end)| {
            let is_back_late = self.work == Work::Reset
                && end.effect == Effect::Unreachable
                && end.boot_id == old.boot_id;
            new.rechecks < self.rechecks_at_end || is_back_late
        });
        (self.may_reboot() && is_its_own) || self.last_commanded_boot == new.observations.boot_id
    }

    /// Returns whether the finding was open when this job ended.
    fn has_dealt_with(&self, finding: &OpenFinding) -> bool {
        match (&self.findings_at_end, &self.end) {
            (Some(findings), _) => findings.contains(&finding.since.seconds()),
            // An earlier release stored only the time of the end.
            (None, end) => end.as_ref().is_none_or(|(ended_ms, _)| finding.since.0 <= *ended_ms),
        }
    }
}

impl AutomaticAction {
    /// Returns whether a fresh attempt shows something that no job has dealt with, and the device's
    /// last automatic action is long enough ago.
    pub fn is_due(&self, device: &DeviceState, last: Option<&Job>, moment: &Moment) -> bool {
        let is_attested_since =
            |job: &Job| !job.is_pending() && device.has_answered_recheck(job.rechecks_at_end);
        let is_new = |finding: &OpenFinding| !last.is_some_and(|job| job.has_dealt_with(finding));
        let differs = device.observations.cause == Cause::ChangedMemory;
        let was_written = device.findings.iter().any(|f| is_restored(device, f) && is_new(f));
        let has_rested = |ms: i64| moment.watched_ms - ms >= millis(self.rest);
        (differs || was_written)
            && !device.revoked
            && age(device, moment) == Age::Fresh
            && last.is_none_or(is_attested_since)
            && last.and_then(|job| job.last_automatic_ms).is_none_or(has_rested)
    }
}
