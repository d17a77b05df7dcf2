//! What an attestation's outcome does to a device: its evidence, its findings and its history.

use super::transition::Transition;
use super::verdict::{Age, judge};
use crate::Pages;
use crate::fleet::model::{Attempt, Cause, EventKind, Evidence, OpenFinding, Outcome, Policy};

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
        // A key that was revoked or replaced meanwhile vouches for nothing.
        if self.device.revoked || self.device.generation != outcome.generation {
            return;
        }
        let evidence = &outcome.evidence;
        self.log_changes(evidence, policy);
        if evidence.cause == Cause::ChangedMemory {
            self.add_finding(Cause::ChangedMemory, &evidence.differences, outcome);
        }
        let restored = restored_pages(outcome);
        if !restored.is_empty() {
            self.add_finding(Cause::RestoredWrite, &restored, outcome);
        }
        if self.device.evidence != *evidence || !outcome.written.is_empty() {
            (self.device.evidence, self.cursor) = (evidence.clone(), Some(outcome.cursor.clone()));
        }

        let old = self.device.last_attempt;
        let is_trusted = judge(&self.device, policy, Age::Fresh).0 == Cause::Matches;
        let misses = match evidence.cause {
            Cause::NoAnswer => old.map_or(0, |old| old.misses).saturating_add(1),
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
        changes.into_iter().for_each(|(kind, text)| self.log(kind, text));
    }

    /// Opens a finding, or widens the one that is open for this cause and release.
    fn add_finding(&mut self, cause: Cause, pages: &[Pages], outcome: &Outcome) {
        let release = outcome.evidence.release.clone().unwrap_or_default();
        let findings = &mut self.device.findings;
        let open = findings.iter().position(|f| (f.cause, &f.release) == (cause, &release));
        let old = open.map(|index| findings.remove(index));
        let since = outcome.began;
        let empty = OpenFinding { cause, release, since, pages: Vec::new(), approximate: true };
        let mut finding = old.clone().unwrap_or(empty);
        finding.add(pages, outcome.approximate);
        let has_changed = old.as_ref() != Some(&finding);
        findings.push(finding);
        if has_changed {
            let text = match cause {
                Cause::ChangedMemory => "these pages differ from the release",
                _ => "these pages were written, though nothing should write them",
            };
            self.log_pages(EventKind::Finding, text.into(), pages.into());
        }
    }
}

/// The pages that were written, and are known to hold the release's bytes again.
fn restored_pages(Outcome { evidence, written, approximate, .. }: &Outcome) -> Vec<Pages> {
    let differs = |inner: &Pages| {
        let mut runs = evidence.differences.iter();
        runs.any(|run| run.pd == inner.pd && run.start <= inner.start && inner.end <= run.end)
    };
    match evidence.cause {
        Cause::RestoredWrite => written.clone(),
        // A page that was put back must not hide behind another that still differs.
        Cause::ChangedMemory if !approximate => {
            written.iter().filter(|run| !differs(run)).cloned().collect()
        }
        _ => Vec::new(),
    }
}
