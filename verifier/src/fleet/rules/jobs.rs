//! How a device is given a job, and how that ends. The history gets both.

use std::time::Duration;

use super::transition::Transition;
use super::verdict::{Age, age};
use crate::fleet::model::{
    Cause, DeviceState, EventKind, Job, Moment, OpenFinding, Origin, Policy, Remedy, Work, millis,
};
use crate::recovery::{Outcome, Patience};

/// Nobody expects a reset or an erase to happen days after it was asked for. An update can wait.
const SHELF_LIFE: Duration = Duration::from_hours(1);

impl Transition {
    /// Makes the job that follows `last`.
    pub fn order(
        &mut self,
        last: Option<&Job>,
        mut work: Work,
        (origin, patience): (Origin, Patience),
        policy: &Policy,
    ) -> Job {
        let now_ms = self.moment.now.calendar.0;
        if let Work::Heal(domains) = &mut work {
            // Whatever put its writes back is still among that domain's data.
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
            Origin::Remedy => " by the watcher, because of a finding",
            Origin::Rollout => " by a roll-out",
        };
        self.log(EventKind::Command, format!("{what} was asked for{who}"));
        Job {
            number: last.map_or(1, |last| last.number + 1),
            work,
            origin,
            patience,
            asked_ms: last.map_or(now_ms, |last| now_ms.max(last.asked_ms + 1)),
            end: None,
            last_remedy_ms: (origin == Origin::Remedy)
                .then_some(now_ms)
                .or(last.and_then(|j| j.last_remedy_ms)),
        }
    }

    /// Ends a job. Findings stay, whatever it has cleaned.
    pub fn finish(&mut self, job: &mut Job, outcome: Outcome) {
        let text = format!("{}: {}: {}", job.work.name(), outcome.effect, outcome.reason);
        self.log_pages(EventKind::Command, text, outcome.pages.clone());
        job.end = Some((self.moment.now.calendar.0, outcome));
    }
}

fn is_restored(device: &DeviceState, finding: &OpenFinding) -> bool {
    finding.cause == Cause::RestoredWrite
        && Some(&finding.release) == device.evidence.release.as_ref()
}

impl Job {
    /// Whether it is too old to be begun.
    pub fn has_lapsed(&self, moment: &Moment) -> bool {
        let age_ms = moment.now.calendar.0 - self.asked_ms;
        !matches!(self.work, Work::Update { .. }) && age_ms > millis(SHELF_LIFE)
    }
}

impl Remedy {
    /// Whether fresh evidence shows something that no job has dealt with, and the device has rested.
    pub fn is_due(&self, device: &DeviceState, last: Option<&Job>, moment: &Moment) -> bool {
        let dealt_with_ms =
            last.map_or(i64::MIN, |job| job.end.as_ref().map_or(i64::MAX, |(ms, _)| *ms));
        let differs = device.evidence.cause == Cause::ChangedMemory
            && device.last_attempt.is_some_and(|attempt| attempt.began.0 > dealt_with_ms);
        let was_written =
            device.findings.iter().any(|f| is_restored(device, f) && f.since.0 > dealt_with_ms);
        let has_rested = |ms: i64| moment.now.calendar.0 - ms >= millis(self.rest);
        (differs || was_written)
            && !device.revoked
            && age(device, moment) == Age::Fresh
            && last.and_then(|job| job.last_remedy_ms).is_none_or(has_rested)
    }
}
