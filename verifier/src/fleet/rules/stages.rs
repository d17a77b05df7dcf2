//! When a staged roll-out goes on, waits or halts.

use anyhow::{Result, ensure};

use crate::fleet::model::{
    Cause, DeviceState, FailedDevice, Job, Policy, RolloutPlan, RolloutState, StagedRollout,
    StagedStatus, Time, Wave, Work, millis, word,
};
use crate::recovery::Effect;
use crate::text::count;

/// An updated device that misses this many attestations in a row has failed.
const MISSES: u32 = 3;

impl StagedRollout {
    /// One that has yet to choose its canaries.
    pub fn new(
        group: String,
        release: String,
        plan: RolloutPlan,
        was_assigned: bool,
        now: Time,
    ) -> Self {
        let (wave, busy, updated, failed) = Default::default();
        let (state, reason, started) = (RolloutState::Running, "waiting for a watcher".into(), now);
        Self {
            group,
            release,
            plan,
            state,
            reason,
            started,
            was_assigned,
            wave,
            busy,
            updated,
            failed,
        }
    }

    /// Takes in the end of a busy device's job. One that has been replaced counts for nothing.
    pub fn collect(&mut self, device: &DeviceState, job: Option<&Job>) {
        let job = job.filter(|job| self.busy.get(&device.number) == Some(&job.number));
        match job.map(|job| &job.end) {
            Some(None) => return,
            Some(Some((ended_ms, outcome))) if outcome.effect == Effect::Shown => {
                self.updated += 1;
                self.wave.updated.insert(device.number, *ended_ms);
            }
            Some(Some((_, outcome))) => {
                self.fail(device, format!("{}: {}", outcome.effect, outcome.reason))
            }
            None => self.wave.started = self.wave.started.saturating_sub(1),
        }
        self.busy.remove(&device.number);
    }

    /// Looks at a device that this wave has updated. Returns false while that cannot be judged yet.
    pub fn follow(&mut self, device: &DeviceState) -> bool {
        let ended_ms = self.wave.updated[&device.number];
        let Some(attempt) = device.last_attempt.filter(|attempt| attempt.began.0 >= ended_ms)
        else {
            return device.revoked;
        };
        let fault = match device.evidence.cause {
            _ if device.findings.iter().any(|finding| finding.release == self.release) => {
                "it has a finding"
            }
            Cause::NoAnswer if attempt.misses < MISSES => return device.revoked,
            Cause::NoAnswer => "it has stopped answering",
            _ if device.evidence.crashes > 0 => "one of its domains has crashed",
            _ => return true,
        };
        self.wave.updated.remove(&device.number);
        self.updated -= 1;
        self.fail(device, format!("since its update, {fault}"));
        true
    }

    fn fail(&mut self, device: &DeviceState, reason: String) {
        self.wave.failures += 1;
        let Wave { number, failures, .. } = self.wave;
        let is_too_many =
            number == 0 || failures * 100 > self.plan.most_failures_percent * self.plan.wave;
        if is_too_many && self.state == RolloutState::Running {
            let which = if number == 0 {
                "a canary".into()
            } else {
                format!("{failures} of wave {number}")
            };
            (self.state, self.reason) =
                (RolloutState::Halted, format!("{which} failed; {}: {reason}", device.id));
        }
        self.failed.insert(device.number, FailedDevice { id: device.id.clone(), reason });
    }

    /// How many more updates may be started now.
    pub fn room(&self) -> usize {
        let size = if self.wave.number == 0 { self.plan.canaries } else { self.plan.wave };
        let room = size
            .saturating_sub(self.wave.started)
            .min(self.plan.at_once.saturating_sub(self.busy.len()));
        if self.state == RolloutState::Running { room } else { 0 }
    }

    /// Whether it has yet to try this device of its group.
    pub fn lacks(&self, device: &DeviceState, last: Option<&Job>) -> bool {
        let is_known =
            self.failed.contains_key(&device.number) || self.busy.contains_key(&device.number);
        !device.revoked && !is_known && !self.has_reached(device, last)
    }

    /// Whether a device runs its release. The last job may know that sooner than the evidence does.
    pub fn has_reached(&self, device: &DeviceState, last: Option<&Job>) -> bool {
        let attested_ms = device.last_attempt.map_or(i64::MIN, |attempt| attempt.began.0);
        let update = last.and_then(|job| match (&job.work, &job.end) {
            (Work::Update { release, .. }, end) if *release == self.release => Some(end),
            _ => None,
        });
        match update {
            Some(None) => false,
            Some(Some((ms, outcome)))
                if *ms > attested_ms || device.evidence.cause == Cause::NoAnswer =>
            {
                outcome.effect == Effect::Shown
            }
            _ => device.evidence.release.as_ref() == Some(&self.release),
        }
    }

    /// Whether a device can be given an update now. One that is silent is left for later.
    pub fn can_take(device: &DeviceState, last: Option<&Job>) -> bool {
        ![Cause::NoAnswer, Cause::NotYetAttested].contains(&device.evidence.cause)
            && !last.is_some_and(Job::is_pending)
    }

    /// The work that it gives each device.
    pub fn work(&self) -> Work {
        Work::Update { release: self.release.clone(), soak: self.plan.soak }
    }

    /// Notes that a device has been given that.
    pub fn begin(&mut self, device: i64, job: &Job) {
        self.busy.insert(device, job.number);
        self.wave.started += 1;
        self.reason = format!("updating {}", self.wave_name());
    }

    fn wave_name(&self) -> String {
        if self.wave.number == 0 {
            "the canaries".into()
        } else {
            format!("wave {}", self.wave.number)
        }
    }

    /// Goes on to the next wave or ends, if it is time. `are_judged` is from [`Self::follow`], and
    /// `lacking` counts the devices that it could not start, though it had room.
    pub fn advance(&mut self, are_judged: bool, lacking: usize, now: Time) {
        if self.state != RolloutState::Running {
            return;
        }
        let (wave, ended_ms) = (self.wave_name(), self.wave.updated.values().max());
        self.reason = if !self.busy.is_empty() {
            format!("updating {wave}")
        } else if !are_judged || ended_ms.is_some_and(|ms| now.0 - ms < millis(self.plan.wait)) {
            format!("watching {wave}")
        } else if self.wave.started > 0 {
            // Canaries count only if some have come through.
            let passed = self.wave.number > 0 || !self.wave.updated.is_empty();
            self.wave = Wave { number: self.wave.number + usize::from(passed), ..Wave::default() };
            format!("{wave} passed")
        } else if lacking > 0 {
            format!("waiting for {} to answer", count(lacking as u64, "device"))
        } else {
            self.state = RolloutState::Done;
            self.wave.number = self.wave.number.saturating_sub(1);
            "every device has been tried".into()
        };
    }

    /// Starts no more updates. Those under way go on to their end.
    pub fn pause(&mut self) -> Result<()> {
        self.change_state(
            &[RolloutState::Running, RolloutState::Paused],
            RolloutState::Paused,
            "an operator paused it",
        )
    }

    /// Goes on. After a halt among the canaries, it takes others. With `retry`, it tries the failed devices again.
    pub fn resume(&mut self, retry: bool) -> Result<()> {
        use RolloutState::{Done, Halted, Paused, Running};
        let can_resume: &[_] =
            if retry { &[Running, Paused, Halted, Done] } else { &[Running, Paused, Halted] };
        self.change_state(can_resume, Running, "an operator resumed it")?;
        self.wave.started -= std::mem::take(&mut self.wave.failures).min(self.wave.started);
        self.failed.retain(|_, _| !retry);
        Ok(())
    }

    /// Ends it for good.
    pub fn abort(&mut self) -> Result<()> {
        use RolloutState::{Aborted, Halted, Paused, Running};
        self.change_state(&[Running, Paused, Halted], Aborted, "an operator aborted it")
    }

    fn change_state(
        &mut self,
        from: &[RolloutState],
        to: RolloutState,
        reason: &str,
    ) -> Result<()> {
        ensure!(
            from.contains(&self.state),
            "the roll-out to {} is {}",
            self.group,
            word(self.state)
        );
        (self.state, self.reason) = (to, reason.into());
        Ok(())
    }

    /// How it stands.
    pub fn status(self, policy: &Policy) -> StagedStatus {
        let Self { group, state, reason, started, updated, .. } = self;
        StagedStatus {
            group,
            release: policy.name_of(&self.release),
            state,
            reason,
            started,
            wave: self.wave.number,
            updating: self.busy.len(),
            updated,
            failed: self.failed.into_values().collect(),
        }
    }
}
