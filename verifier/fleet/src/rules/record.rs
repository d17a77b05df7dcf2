//! What an attempt's outcome does to a device's observations, findings, history and alerts.

use super::transition::Transition;
use super::verdict::{Age, age, cause};
use crate::model::{AlertKind, Attempt, Cause, EventKind, Observations, Outcome, Policy, Validity};

/// One run of a watcher, from its start to its end.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub id: i64,
    /// How many misses in a row make an outage worth an alert.
    pub debounce: u32,
    /// What to add to the host's uptime to get the store's steady clock. The sum errs early.
    pub clock_offset_ms: i64,
}

impl Transition {
    /// Records an outcome, with the events and alerts that follow from it.
    pub fn record(&mut self, outcome: &Outcome, policy: &Policy, run: Run) {
        let validity = Validity {
            run: run.id,
            began_ms: outcome.began_ms.saturating_add(run.clock_offset_ms),
            expires_ms: outcome.expires_ms.saturating_add(run.clock_offset_ms),
        };
        // An outcome that is late, or under an old key, cannot vouch for the device. Its findings
        // still count.
        if self.device.revoked
            || self.device.generation != outcome.generation
            || self.is_late(validity)
        {
            if self.record_findings(outcome, false) {
                self.announce(policy, AlertKind::Finding);
            }
            return;
        }
        let observed = &outcome.observations;
        let has_rebooted = self.device.observations.boot_id != observed.boot_id;
        let is_unexpected_reboot = self.is_unexpected_reboot(outcome, policy);
        let crash = self.log_changes(observed, policy);
        let is_known = !has_rebooted && self.device.observations.fallback.is_some();
        let fallback = observed.fallback.as_deref().filter(|_| !is_known);
        let has_new_faults = self.log_hardware_faults(observed);
        let has_found = self.record_findings(outcome, true);
        if self.device.observations != *observed || !outcome.written.is_empty() {
            self.device.observations = observed.clone();
            self.cursor = Some(outcome.cursor.clone());
        }

        let old = self.device.last_attempt;
        let is_trusted = cause(&self.device, policy, Age::Fresh) == Cause::Matches;
        let misses = old.map_or(0, |old| old.misses);
        let misses = match observed.cause {
            Cause::NoAnswer => misses.saturating_add(1),
            // Loading ends by itself, so it counts as a miss only if the device keeps rebooting.
            Cause::Loading => misses.saturating_add(has_rebooted.into()),
            _ => 0,
        };
        self.device.last_attempt = Some(Attempt {
            validity,
            began: outcome.began,
            trusted: is_trusted.then_some(outcome.began).or(old.and_then(|old| old.trusted)),
            full_pass: outcome.full_pass.or(old.and_then(|old| old.full_pass)),
            misses,
            rechecks: outcome.rechecks,
        });
        if has_found {
            self.announce(policy, AlertKind::Finding);
        }
        self.review_with(policy, misses >= run.debounce);
        if has_new_faults {
            self.alert(policy, AlertKind::Hardware);
        }
        if is_unexpected_reboot {
            self.alert(policy, AlertKind::Reboot);
        }
        if let Some(fallback) = fallback {
            self.log(EventKind::Update, fallback.into());
            self.alert(policy, AlertKind::Rollback).reason = Some(fallback.into());
        }
        if crash.is_some() {
            self.alert(policy, AlertKind::Crash).reason = crash;
        }
    }

    /// Returns whether the outcome shows a reboot that no job, update or new key explains.
    fn is_unexpected_reboot(&self, outcome: &Outcome, policy: &Policy) -> bool {
        let old = &self.device.observations;
        let new = &outcome.observations;
        let target = policy.target(&self.device);
        let has_moved_to_target = old.release != new.release
            && target.is_some_and(|target| Some(&target.release) == new.release.as_ref());
        // A device boots again to take up a new key.
        let is_rekeyed = old.cause == Cause::NotYetAttested;
        outcome.shows_reboot_since(old)
            && !has_moved_to_target
            && !is_rekeyed
            && !self.last_job.as_ref().is_some_and(|job| job.explains_reboot(old, outcome))
    }

    /// Logs any new hardware faults, and returns whether there were some.
    fn log_hardware_faults(&mut self, new: &Observations) -> bool {
        let (old, Some(faults)) = (&self.device.observations, &new.hardware_faults) else {
            return false;
        };
        let known =
            old.hardware_faults.clone().filter(|_| old.boot_id == new.boot_id).unwrap_or_default();
        let is_news = faults.count > known.count || faults.has_stopped() != known.has_stopped();
        if is_news {
            let since = if faults.count > known.count { *known } else { Default::default() };
            self.log(EventKind::Hardware, faults.lines_since(&since).join("; "));
        }
        is_news
    }

    /// Returns whether another watcher now owns the device, or has tried it since `new` began.
    fn is_late(&self, new: Validity) -> bool {
        let device = &self.device;
        let now_ms = self.moment.now.steady_ms;
        let is_later = |old: Validity| (new.began_ms..=now_ms).contains(&(old.began_ms - 1));
        !self.moment.is_owner(new.run, device.number, device.claimed_by)
            || device
                .last_attempt
                .is_some_and(|old| old.validity.run != new.run && is_later(old.validity))
    }

    /// Gives the device to the watcher that it has checked in at, unless its owner is reaching it.
    /// A NAT lets in only the watcher that the device sent to.
    pub fn claim(&mut self, run: i64) {
        let device = &self.device;
        let is_reached = age(device, &self.moment) == Age::Fresh
            && ![Cause::NoAnswer, Cause::NotYetAttested].contains(&device.observations.cause);
        if !is_reached && !self.moment.is_owner(run, device.number, device.claimed_by) {
            self.device.claimed_by = Some(run);
        }
    }

    /// Logs a reboot, a new release, a new address and a new crash. Returns the text for the crash.
    fn log_changes(&mut self, new: &Observations, policy: &Policy) -> Option<String> {
        let old = &self.device.observations;
        let mut changes = Vec::new();
        let rebooted = old.boot_id.is_some() && old.boot_id != new.boot_id;
        if rebooted {
            let count =
                new.boot_count.map_or(String::new(), |count| format!(", into boot {count}"));
            changes.push((EventKind::Reboot, format!("it rebooted{count}")));
        }
        if let (Some(old), Some(new)) = (&old.release, &new.release)
            && old != new
        {
            let [old, new] = [old, new].map(|id| policy.name_of(id));
            changes.push((EventKind::Update, format!("it went from release {old} to {new}")));
        }
        if let Some(address) = new.reached_at.filter(|_| old.reached_at != new.reached_at) {
            // A first report from the enrolled address is expected, and is worth no event.
            let enrolled = self.device.address.as_ref().map(ToString::to_string);
            if old.reached_at.is_some() || enrolled != Some(address.to_string()) {
                changes.push((EventKind::Address, format!("a fresh report came from {address}")));
            }
        }
        let known_crashes = if rebooted { 0 } else { old.crashes };
        let crash = (new.crashes > known_crashes).then(|| match &new.last_crash {
            Some(crash) => format!("crashes in this boot: {}; the latest: {crash}", new.crashes),
            None => format!("crashes in this boot: {}", new.crashes),
        });
        changes.extend(crash.clone().map(|text| (EventKind::Crash, text)));
        changes.into_iter().for_each(|(kind, text)| _ = self.log(kind, text));
        crash
    }
}
