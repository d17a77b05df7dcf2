//! Decides when a staged roll-out goes on, waits or halts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::verdict::{Age, age};
use crate::model::RolloutState::{Aborted, Done, Halted, Paused, Running};
use crate::model::{
    Cause, DeviceState, FailedDevice, Interruption, Job, LatestBoot, Moment, Policy, RolloutPlan,
    RolloutState, StagedRollout, StagedStatus, Time, Wave, Work, millis, word,
};
use hydra_verifier_core::recovery::Effect;
use hydra_verifier_core::text::count;

/// An updated device that misses this many attestations in a row has failed.
const MISSES: u32 = 3;

/// An updated device that reboots this often has failed. A single reboot may be a power cut, and
/// only starts the wait again.
const REBOOTS: u32 = 3;

/// An update that is interrupted this often has failed.
const INTERRUPTIONS: u32 = 10;

/// A device that fell silent in its update has failed unless it answers within this many boot
/// times.
const SILENT_BOOT_TIMES: u32 = 5;

impl StagedRollout {
    pub fn new(
        group: String,
        release: String,
        plan: RolloutPlan,
        was_assigned: bool,
        now: Time,
    ) -> Self {
        Self {
            group,
            release,
            plan,
            state: Running,
            reason: "waiting for a watcher".into(),
            started: now,
            was_assigned,
            wave: Wave::default(),
            busy: BTreeMap::new(),
            interrupted: BTreeMap::new(),
            updated: 0,
            failed: BTreeMap::new(),
        }
    }

    /// Counts a busy device as updated or failed, if its job has ended.
    ///
    /// A device that has fallen silent stays busy. The link may be down, but the release may also
    /// have killed the device, so no other device may take its place.
    pub fn collect_job(&mut self, device: &DeviceState, job: Option<&Job>, moment: &Moment) {
        let number = device.number;
        if let Some(since_ms) = self.silent_since(number) {
            let limit = self.plan.timeouts.boot.saturating_mul(SILENT_BOOT_TIMES);
            let is_silent = device.observations.cause == Cause::NoAnswer || device.revoked;
            if !is_silent || moment.watched_ms - since_ms < millis(limit) {
                return;
            }
            self.fail(device, "unreachable: it fell silent in its update, and is not back".into());
        } else if let Some(job) = job.filter(|job| self.busy.get(&number) == Some(&job.number)) {
            let Some((_, outcome)) = &job.end else { return };
            if outcome.effect == Effect::Done {
                self.updated += 1;
                let boot = LatestBoot { id: outcome.boot_id.clone(), reboots: 0 };
                self.wave.boots.insert(number, boot);
                self.start_wait(number, moment);
            } else if outcome.effect == Effect::Unreachable && self.interrupt(number, job, moment) {
                return;
            } else {
                self.fail(device, format!("{}: {}", outcome.effect, outcome.reason));
            }
        } else {
            self.wave.started = self.wave.started.saturating_sub(1);
        }
        self.busy.remove(&number);
        self.interrupted.remove(&number);
    }

    fn silent_since(&self, device: i64) -> Option<i64> {
        self.interrupted.get(&device)?.silent_since_ms
    }

    /// Notes an interruption. Returns whether the update is to be continued.
    fn interrupt(&mut self, device: i64, job: &Job, moment: &Moment) -> bool {
        let first = Interruption { attempt: job.attempt(), times: 0, silent_since_ms: None };
        let interruption = self.interrupted.entry(device).or_insert(first);
        interruption.times += 1;
        interruption.silent_since_ms = Some(moment.watched_ms);
        interruption.times < INTERRUPTIONS
    }

    /// Returns whether a device whose update was interrupted has answered since, and can go on.
    pub fn can_continue(&self, device: &DeviceState, last: Option<&Job>) -> bool {
        self.silent_since(device.number).is_some()
            && !device.revoked
            && device.has_answered_recheck(device.rechecks)
            && Self::can_take(device, last)
    }

    fn start_wait(&mut self, device: i64, moment: &Moment) {
        self.wave.updated.insert(device, moment.watched_ms);
        self.wave.is_rechecked = false;
    }

    /// Drops removed and revoked devices from the wave, since they show nothing about the release.
    pub fn retain_updated(&mut self, devices: &[DeviceState]) {
        let enrolled = devices.iter().filter(|device| !device.revoked);
        let enrolled = BTreeSet::from_iter(enrolled.map(|device| device.number));
        self.wave.updated.retain(|number, _| enrolled.contains(number));
    }

    /// Checks a device that this wave has updated, and fails it if it has gone bad.
    ///
    /// Returns false while no fresh attempt shows that the device runs the release and matches it.
    pub fn check_updated(
        &mut self,
        device: &DeviceState,
        policy: &Policy,
        moment: &Moment,
    ) -> bool {
        let Some(since_ms) = self.wave.updated.get_mut(&device.number) else { return true };
        // An earlier release stored a calendar time here. The wait then starts again.
        *since_ms = moment.watched_ms.min(*since_ms);
        let observed = &device.observations;
        let is_fresh =
            age(device, moment) == Age::Fresh && device.has_answered_recheck(device.rechecks);
        let misses = device.last_attempt.map_or(0, |attempt| attempt.misses);
        let fault = match (observed.cause, &observed.release) {
            _ if device.findings.iter().any(|finding| finding.release == self.release) => {
                "it has a finding".into()
            }
            _ if !is_fresh => return false,
            (Cause::NoAnswer, _) if misses < MISSES => return false,
            (Cause::NoAnswer, _) => "it has stopped answering".into(),
            (_, Some(other)) if *other != self.release => {
                format!("it has gone to release {}", policy.name_of(other))
            }
            _ if observed.crashes > 0 => match &observed.last_crash {
                Some(crash) => format!("one of its domains has crashed: {crash}"),
                None => "one of its domains has crashed".into(),
            },
            _ if observed.hardware_faults.as_ref().is_some_and(|faults| faults.has_stopped()) => {
                "one of its replicated domains has stopped".into()
            }
            _ if self.count_reboots(device, moment) >= REBOOTS => "it keeps rebooting".into(),
            (cause, _) => return cause == Cause::Matches,
        };
        self.wave.updated.remove(&device.number);
        self.updated -= 1;
        self.fail(device, format!("since its update, {fault}"));
        true
    }

    /// Returns how often the device has rebooted since its update. A reboot wipes the record of
    /// crashes, so each one starts the wait again.
    fn count_reboots(&mut self, device: &DeviceState, moment: &Moment) -> u32 {
        let id = device.observations.boot_id.clone();
        let first = || LatestBoot { id: id.clone(), reboots: 0 };
        let boot = self.wave.boots.entry(device.number).or_insert_with(first);
        if boot.id != id {
            *boot = LatestBoot { id, reboots: boot.reboots + 1 };
            self.start_wait(device.number, moment);
        }
        self.wave.boots[&device.number].reboots
    }

    /// Marks a device as failed, and halts the roll-out if the wave has too many failures.
    fn fail(&mut self, device: &DeviceState, reason: String) {
        self.wave.failures += 1;
        let Wave { number, failures, .. } = self.wave;
        let is_too_many =
            number == 0 || failures * 100 > self.plan.most_failures_percent * self.plan.wave;
        if is_too_many && self.state == Running {
            let which = match number {
                0 => "a canary".into(),
                _ => format!("{failures} of wave {number}"),
            };
            self.state = Halted;
            self.reason = format!("{which} failed; {}: {reason}", device.id);
        }
        self.failed.insert(device.number, FailedDevice { id: device.id.clone(), reason });
    }

    /// Returns how many more updates may be started now.
    pub fn room(&self) -> usize {
        let size = if self.wave.number == 0 { self.plan.canaries } else { self.plan.wave };
        let left_in_wave = size.saturating_sub(self.wave.started);
        let left_at_once = self.plan.at_once.saturating_sub(self.busy.len());
        if self.state == Running { left_in_wave.min(left_at_once) } else { 0 }
    }

    /// Returns whether this device of the group still needs its update.
    pub fn has_yet_to_try(&self, device: &DeviceState, last: Option<&Job>) -> bool {
        let is_known =
            self.failed.contains_key(&device.number) || self.busy.contains_key(&device.number);
        !device.revoked && !is_known && !self.has_reached(device, last)
    }

    /// Returns whether a device runs the release. Its last job may show that before the poller
    /// does.
    pub fn has_reached(&self, device: &DeviceState, last: Option<&Job>) -> bool {
        let is_attested_since =
            last.is_none_or(|job| device.has_answered_recheck(job.rechecks_at_end));
        let update = last.and_then(|job| match (&job.work, &job.end) {
            (Work::Update { release, .. }, end) if *release == self.release => Some(end),
            _ => None,
        });
        match update {
            Some(None) => false,
            Some(Some((_, outcome)))
                if !is_attested_since || device.observations.cause == Cause::NoAnswer =>
            {
                outcome.effect == Effect::Done
            }
            _ => device.observations.release.as_ref() == Some(&self.release),
        }
    }

    /// Returns whether a device can be given an update now. A silent device is left for later.
    pub fn can_take(device: &DeviceState, last: Option<&Job>) -> bool {
        ![Cause::NoAnswer, Cause::NotYetAttested].contains(&device.observations.cause)
            && !last.is_some_and(Job::is_pending)
    }

    pub fn work(&self) -> Work {
        Work::Update { release: self.release.clone(), soak: self.plan.soak }
    }

    /// Notes that a device has been given its update. A job that continues an interrupted update
    /// takes that update's name, so that a trial which failed meanwhile is reported and not
    /// repeated.
    pub fn begin(&mut self, device: i64, job: &mut Job) {
        self.busy.insert(device, job.number);
        match self.interrupted.get_mut(&device) {
            Some(interruption) => {
                interruption.silent_since_ms = None;
                job.name = Some(interruption.attempt);
            }
            None => self.wave.started += 1,
        }
        self.reason = format!("updating {}", self.wave_name());
    }

    fn wave_name(&self) -> String {
        match self.wave.number {
            0 => "the canaries".into(),
            number => format!("wave {number}"),
        }
    }

    /// Goes on to the next wave or ends the roll-out, if it is time.
    ///
    /// `unproven` counts the devices for which [`Self::check_updated`] returned false. `untried`
    /// counts those that still need the update, but cannot take it now.
    ///
    /// Returns whether the wait has just ended. The wave's devices must then be rechecked, because
    /// only evidence from after the wait can pass the wave.
    pub fn advance(&mut self, unproven: usize, untried: usize, moment: &Moment) -> bool {
        if self.state != Running {
            return false;
        }
        let wave = self.wave_name();
        let waited_ms = self.wave.updated.values().max().map(|ms| moment.watched_ms - ms);
        let silent = self.busy.keys().filter(|n| self.silent_since(**n).is_some()).count();
        let mut must_recheck = false;
        self.reason = if silent > 0 && silent == self.busy.len() {
            format!("waiting for {} of {wave} to answer again", count(silent as u64, "device"))
        } else if !self.busy.is_empty() {
            format!("updating {wave}")
        } else if waited_ms.is_some_and(|ms| ms < millis(self.plan.wait)) {
            format!("watching {wave}")
        } else if waited_ms.is_some() && !self.plan.wait.is_zero() && !self.wave.is_rechecked {
            self.wave.is_rechecked = true;
            must_recheck = true;
            format!("rechecking {wave}")
        } else if unproven > 0 {
            format!("waiting for fresh evidence of {} of {wave}", count(unproven as u64, "device"))
        } else if self.wave.started > 0 {
            // The canaries have passed only if at least one of them was updated.
            let passed = self.wave.number > 0 || !self.wave.updated.is_empty();
            self.wave = Wave { number: self.wave.number + usize::from(passed), ..Wave::default() };
            format!("{wave} passed")
        } else if untried > 0 {
            format!("waiting for {} to answer", count(untried as u64, "device"))
        } else {
            self.state = Done;
            self.wave.number = self.wave.number.saturating_sub(1);
            "every device has been tried".into()
        };
        must_recheck
    }

    /// Starts no more updates. Updates that are under way run to their end.
    pub fn pause(&mut self) -> Result<()> {
        self.change_state(&[Running, Paused], Paused, "an operator paused it")
    }

    /// Resumes the roll-out, with other devices in place of the wave's failed ones. With `retry`,
    /// the failed devices are tried again.
    pub fn resume(&mut self, retry: bool) -> Result<()> {
        let can_resume: &[_] =
            if retry { &[Running, Paused, Halted, Done] } else { &[Running, Paused, Halted] };
        self.change_state(can_resume, Running, "an operator resumed it")?;
        self.wave.started -= std::mem::take(&mut self.wave.failures).min(self.wave.started);
        self.failed.retain(|_, _| !retry);
        Ok(())
    }

    /// Forgets the updates under way, and pauses. Returns whether the roll-out was running.
    pub fn suspend_for_restore(&mut self) -> bool {
        self.wave.started = self.wave.started.saturating_sub(self.busy.len());
        self.busy.clear();
        self.interrupted.clear();
        let reason = "the fleet went back to a backup; `rollout resume` goes on";
        self.change_state(&[Running], Paused, reason).is_ok()
    }

    pub fn abort(&mut self) -> Result<()> {
        self.change_state(&[Running, Paused, Halted], Aborted, "an operator aborted it")
    }

    fn change_state(
        &mut self,
        from: &[RolloutState],
        to: RolloutState,
        reason: &str,
    ) -> Result<()> {
        let state = self.state;
        ensure!(from.contains(&state), "the roll-out to {} is {}", self.group, word(state));
        self.state = to;
        self.reason = reason.into();
        Ok(())
    }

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
