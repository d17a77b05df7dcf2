//! Builds an [`Outcome`] from a device's answers, step by step.

use std::time::Duration;

use hydra_files::{Reference, Region};
use hydra_protocol::{PAGE, Welcome};

use crate::model::{Cause, DeviceState, Now, Observations, Outcome, Time, millis};
use hydra_verifier_core::{Attestation, Diagnosis, Pages, Platform, WriteCursor, explain};

impl Outcome {
    /// Starts the outcome of an attempt, from the observations and cursor that the last one left.
    pub fn begin(device: DeviceState, cursor: WriteCursor, now: Now, expiry: Duration) -> Self {
        Self {
            device: device.number,
            id: device.id,
            generation: device.generation,
            observations: Observations { differences: Vec::new(), ..device.observations },
            written: Vec::new(),
            cut_short: false,
            is_news: false,
            cursor,
            began: now.calendar,
            began_ms: now.steady_ms,
            expires_ms: now.steady_ms.saturating_add(millis(expiry)),
            full_pass: None,
            rechecks: device.rechecks,
        }
    }

    /// Notes whether the outcome is news, and copies its observations to `last` for the next
    /// attempt.
    pub fn finish(&mut self, last: &mut Observations) {
        self.is_news |= !self.written.is_empty();
        if self.observations != *last {
            self.is_news = true;
            *last = self.observations.clone();
        }
    }

    pub fn conclude(&mut self, cause: Cause, reason: String) {
        self.observations.cause = cause;
        self.observations.reason = reason;
    }

    /// Takes the release and the boot from a fresh welcome.
    pub fn take_welcome(&mut self, welcome: &Welcome) {
        let observed = &mut self.observations;
        observed.release = Some(hex::encode(welcome.release));
        let boot_id = Some(welcome.boot_id.to_string());
        if welcome.cause == 0 && observed.boot_id != boot_id {
            observed.boot_id = boot_id;
            observed.crashes = 0;
            observed.hardware_faults = None;
            observed.last_crash = None;
            observed.fallback = None;
            observed.boot_count = Some(welcome.boot_id.count.get()).filter(|count| *count > 0);
        }
    }

    /// Records that a quick pass has differed from `reference`. The difference stands even if the
    /// hash-tree search that followed found nothing, or was not answered.
    pub fn keep_difference(&mut self, reference: &Reference) {
        // Each of these causes already accounts for the difference.
        let is_explained = [Cause::ChangedMemory, Cause::RestoredWrite, Cause::ReplacedData];
        if !is_explained.contains(&self.observations.cause) {
            let whole = |region: &Region| Pages {
                approximate: true,
                symbols: Vec::new(),
                ..Pages::new(region, &(0..(region.end - region.start) as usize / PAGE))
            };
            self.observations.differences = reference.regions().iter().map(whole).collect();
            self.cut_short = true;
            let reason = explain::reason(Platform::Sel4, &Diagnosis::Differs);
            self.conclude(Cause::ChangedMemory, reason);
        }
    }

    /// Concludes from an attestation of a device that is enrolled as `platform`. Returns whether
    /// the device was measured.
    pub fn take_attestation(&mut self, attestation: Attestation, platform: Platform) -> bool {
        let changes = attestation.changes();
        let cause = match attestation.diagnosis {
            Diagnosis::Matches => Cause::Matches,
            Diagnosis::Differs | Diagnosis::Anomalous => Cause::ChangedMemory,
            Diagnosis::Restored | Diagnosis::Outvoted => Cause::RestoredWrite,
            Diagnosis::WrongPlatform(_) => Cause::WrongPlatform,
            Diagnosis::Loading => Cause::Loading,
            Diagnosis::MissingPerDeviceBytes => Cause::MissingData,
            Diagnosis::Silent { .. } | Diagnosis::Unfinished | Diagnosis::Unsearched => {
                Cause::NoAnswer
            }
            Diagnosis::OtherRelease => {
                self.conclude(Cause::NoAnswer, "it was updated during the attestation".into());
                return false;
            }
            Diagnosis::Interrupted(_) | Diagnosis::Refused(_) => Cause::NotMeasured,
        };
        self.conclude(cause, explain::reason(platform, &attestation.diagnosis));
        let measured =
            !matches!(cause, Cause::WrongPlatform | Cause::NoAnswer | Cause::NotMeasured);
        if let Some(report) = attestation.report.filter(|_| measured) {
            self.observations.crashes = report.health.crashes.get();
            if let Some(crash) = &attestation.last_crash {
                self.observations.last_crash = Some(crash.to_string().into());
            }
            if let Some(new) = attestation.hardware_faults {
                // Keep the known details if this attestation brought none.
                let known = self.observations.hardware_faults.get_or_insert_default();
                known.count = new.count.max(known.count);
                if !new.domains.is_empty() {
                    known.domains = new.domains;
                }
            }
            let age = Duration::from_nanos(report.digest_age_ns.get());
            self.full_pass = Some(Time(self.began.0 - millis(age)));
            self.observations.differences = changes;
            self.written = attestation.written;
            self.cut_short = attestation.cut_short;
        }
        measured
    }
}
