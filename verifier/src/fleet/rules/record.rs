//! What an attestation's outcome does to a device: its evidence, its findings and its history.

use super::transition::Transition;
use super::verdict::{Age, cause};
use crate::fleet::model::{AlertKind, Attempt, Cause, EventKind, Evidence, Outcome, Policy};

/// One run of a watcher, from its start to its end.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// Names it. Evidence counts only while the run that gathered it goes on.
    pub id: i64,
    /// The misses in a row that make an outage worth an alert.
    pub debounce: u32,
}

impl Transition {
    /// Takes in an outcome.
    pub fn record(&mut self, outcome: &Outcome, policy: &Policy, run: Run) {
        // A key that was revoked or replaced meanwhile vouches for nothing, but what it found counts.
        if self.device.revoked || self.device.generation != outcome.generation {
            if self.record_findings(outcome) {
                self.announce(policy, AlertKind::Finding);
            }
            return;
        }
        let evidence = &outcome.evidence;
        let has_rebooted = self.device.evidence.boot_id != evidence.boot_id;
        self.log_changes(evidence, policy);
        let has_found = self.record_findings(outcome);
        if self.device.evidence != *evidence || !outcome.written.is_empty() {
            (self.device.evidence, self.cursor) = (evidence.clone(), Some(outcome.cursor.clone()));
        }

        let old = self.device.last_attempt;
        let is_trusted = cause(&self.device, policy, Age::Fresh) == Cause::Matches;
        let misses = old.map_or(0, |old| old.misses);
        let misses = match evidence.cause {
            Cause::NoAnswer => misses.saturating_add(1),
            // Loading ends by itself, unless the device keeps on rebooting.
            Cause::Loading => misses.saturating_add(has_rebooted.into()),
            _ => 0,
        };
        self.device.last_attempt = Some(Attempt {
            run: run.id,
            expires_ms: outcome.expires_ms,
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
    }

    fn log_changes(&mut self, new: &Evidence, policy: &Policy) {
        let (old, mut changes) = (&self.device.evidence, Vec::new());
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
            // A first report from the enrolled address is what everyone expects.
            let enrolled = self.device.address.as_ref().map(ToString::to_string);
            if old.reached_at.is_some() || enrolled != Some(address.to_string()) {
                changes.push((EventKind::Address, format!("a fresh report came from {address}")));
            }
        }
        if new.crashes > if rebooted { 0 } else { old.crashes } {
            changes.push((EventKind::Crash, format!("crashes in this boot: {}", new.crashes)));
        }
        changes.into_iter().for_each(|(kind, text)| _ = self.log(kind, text));
    }
}
