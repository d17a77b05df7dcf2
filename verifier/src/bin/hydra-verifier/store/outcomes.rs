//! Records attestations, with the events and findings that follow from them.

use anyhow::{Result, ensure};
use hydra_verifier::Pages;

use super::history::Kind;
use super::{Json, Transaction};
use crate::fleet::evidence::{Finding, Outcome, Pulse, Record, Seen};
use crate::fleet::policy::Policy;
use crate::fleet::standing::{Age, Cause, standing};
use crate::fleet::status::DeviceStatus;
use crate::fleet::word;

/// What a watcher records under.
#[derive(Clone, Copy)]
pub struct Terms {
    pub run: i64,
    /// The misses in a row that make an outage worth an alert.
    pub debounce: u32,
}

impl Transaction<'_> {
    /// Returns the device's status if its verdict is news.
    pub fn take(
        &self,
        outcome: &Outcome,
        policy: &Policy,
        terms: Terms,
    ) -> Result<Option<DeviceStatus>> {
        let (number, seen) = (outcome.device, &outcome.seen);
        // A key that was revoked or replaced meanwhile vouches for nothing.
        let found = self.records(number..=number)?.pop();
        let Some(mut record) = found.filter(|r| !r.revoked && r.generation == outcome.generation)
        else {
            return Ok(None);
        };

        self.log_changes(&record, seen, policy)?;
        if seen.cause == Cause::ChangedMemory {
            self.note(&mut record, Cause::ChangedMemory, &seen.differences, outcome)?;
        }
        let (is_whole, hidden) = (
            seen.cause == Cause::RestoredWrite,
            seen.cause == Cause::ChangedMemory && !outcome.rough,
        );
        // A page that was put back must not hide behind another that still differs.
        let restored = outcome
            .written
            .iter()
            .filter(|run| is_whole || (hidden && !lies_in(run, &seen.differences)));
        let restored: Vec<_> = restored.cloned().collect();
        if !restored.is_empty() {
            self.note(&mut record, Cause::RestoredWrite, &restored, outcome)?;
        }
        if record.seen != *seen || !outcome.written.is_empty() {
            let sql = "UPDATE devices SET seen = ?, looks = ? WHERE number = ?";
            self.run(sql, (Json(seen), Json(&outcome.looks), number))?;
            record.seen = seen.clone();
        }

        let (old, is_trusted) =
            (record.pulse, standing(&record, policy, Age::Fresh).0 == Cause::Matches);
        let pulse = Pulse {
            run: terms.run,
            expires_ms: outcome.expires_ms,
            attested: outcome.began,
            trusted: is_trusted.then_some(outcome.began).or(old.and_then(|old| old.trusted)),
            full_pass: outcome.full_pass.or(old.and_then(|old| old.full_pass)),
            misses: if seen.cause == Cause::NoAnswer {
                old.map_or(0, |old| old.misses).saturating_add(1)
            } else {
                0
            },
            rechecks: outcome.rechecks,
        };
        self.run(
            "REPLACE INTO pulses VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                number,
                pulse.run,
                pulse.expires_ms,
                pulse.attested,
                pulse.trusted,
                pulse.full_pass,
                pulse.misses,
                pulse.rechecks,
            ),
        )?;
        record.pulse = Some(pulse);
        self.review(record, policy, pulse.misses >= terms.debounce)
    }

    /// Clears a device's findings. If its memory still differs, the next attestation opens another.
    pub fn acknowledge(&self, number: i64, note: &str) -> Result<()> {
        let record = self.record(number)?;
        ensure!(!record.findings.is_empty(), "{} has no open finding", record.id);
        self.run("DELETE FROM findings WHERE device = ?", [number])?;
        let pages: Vec<_> = record.findings.into_iter().flat_map(|finding| finding.pages).collect();
        self.log_in_full(number, Kind::Ack, None, note, &pages)
    }

    fn log_changes(&self, record: &Record, new: &Seen, policy: &Policy) -> Result<()> {
        let (old, log) =
            (&record.seen, |kind: Kind, text: String| self.log(record.number, kind, &text));
        let rebooted = old.boot_id.is_some() && old.boot_id != new.boot_id;
        if rebooted {
            let count =
                new.boot_count.map_or(String::new(), |count| format!(", into boot {count}"));
            log(Kind::Reboot, format!("it rebooted{count}"))?;
        }
        if let (Some(old), Some(new)) = (&old.release, &new.release)
            && old != new
        {
            log(
                Kind::Update,
                format!("it went from release {} to {}", policy.named(old), policy.named(new)),
            )?;
        }
        let is_enrolled =
            |address: &String| old.reached_at.is_none() && record.address.as_ref() == Some(address);
        if let Some(address) =
            new.reached_at.filter(|_| old.reached_at != new.reached_at).map(|a| a.to_string())
            && !is_enrolled(&address)
        {
            log(Kind::Address, format!("a fresh report came from {address}"))?;
        }
        if new.crashes > if rebooted { 0 } else { old.crashes } {
            log(Kind::Crash, format!("crashes in this boot: {}", new.crashes))?;
        }
        Ok(())
    }

    /// Opens a finding, or widens the one that is open.
    fn note(
        &self,
        record: &mut Record,
        cause: Cause,
        pages: &[Pages],
        outcome: &Outcome,
    ) -> Result<()> {
        let release = outcome.seen.release.clone().unwrap_or_default();
        let open = record.findings.iter().position(|f| (f.cause, &f.release) == (cause, &release));
        let old = open.map(|index| record.findings.remove(index));
        let blank =
            Finding { cause, release, since: outcome.began, pages: Vec::new(), rough: true };
        let mut finding = old.clone().unwrap_or(blank);
        finding.add(pages, outcome.rough);
        if old.as_ref() != Some(&finding) {
            self.run(
                "REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?)",
                (
                    record.number,
                    word(cause),
                    &finding.release,
                    finding.since,
                    Json(&finding.pages),
                    finding.rough,
                ),
            )?;
            let text = match cause {
                Cause::ChangedMemory => "these pages differ from the release",
                _ => "these pages were written, though nothing should write them",
            };
            self.log_in_full(record.number, Kind::Finding, None, text, pages)?;
        }
        record.findings.push(finding);
        Ok(())
    }
}

fn lies_in(inner: &Pages, runs: &[Pages]) -> bool {
    runs.iter().any(|run| run.pd == inner.pd && run.start <= inner.start && inner.end <= run.end)
}
