//! Records a device's state before an operation destroys the evidence.

use hydra_protocol::{Authentic, Welcome};

use super::outcome::{Effect, Outcome, PriorState};
use super::steps::{Halt, OperationRun, Step};
use super::stop::Stop;
use crate::text::places;
use crate::{Attestation, Diagnosis, Transport, Verdict, explain};

impl<T: Transport> OperationRun<'_, T> {
    /// Measures all the memory of the running release, and records the result. Returns a fresh
    /// welcome from the boot that was measured. Fails if the device cannot be measured.
    pub(crate) async fn record_state(&mut self) -> Step<Authentic<Welcome>> {
        let found = self.measure_running().await?;
        let welcome = self.await_welcome(None, self.timeouts.silence).await?;
        let measured = found.as_ref().and_then(|found| found.welcome);
        if measured.is_some_and(|measured| measured.boot_id != welcome.boot_id) {
            self.note(found.as_ref());
            return Err(Stop::Rebooted.into());
        }
        self.record(&welcome, found.as_ref()).await?;
        Ok(welcome)
    }

    /// Measures the running release. Returns `None` if the verifier has no reference for it.
    async fn measure_running(&mut self) -> Step<Option<Attestation>> {
        let Some(running) = self.running.clone() else { return Ok(None) };
        let mut found = match self.measure(&running, &mut self.cursor.clone()).await {
            Err(Halt::Stopped(Stop::Silent)) => {
                let reason = "it did not report its state in time, so it was not changed";
                return Err(Outcome::new(Effect::Unreachable, reason).into());
            }
            other => other?,
        };
        if found.diagnosis == Diagnosis::OtherRelease {
            return Ok(None);
        }
        if found.measured_boot().is_none() || found.diagnosis == Diagnosis::Unsearched {
            return Err(self.untrusted("its state was to be recorded first", found).into());
        }
        // A fleet that lacks this device's per-device bytes must not open a finding about them.
        let examiner = running.examiner(self.keys, self.platform);
        examiner.narrow_to_per_device_bytes(&mut self.transport, &mut found).await?;
        Ok(Some(found))
    }

    /// Puts what was found into the outcome and the journal.
    pub(super) async fn record(
        &mut self,
        welcome: &Welcome,
        found: Option<&Attestation>,
    ) -> Step<()> {
        self.note(found);
        let Some(journal) = &mut self.journal else { return Ok(()) };
        journal.record(welcome, found).await.map_err(|error| {
            let reason =
                format!("its state could not be recorded, so no command was sent: {error}");
            Outcome::new(Effect::Refused, reason).into()
        })
    }

    fn note(&mut self, found: Option<&Attestation>) {
        let diagnosis = found.map_or(&Diagnosis::OtherRelease, |found| &found.diagnosis);
        let before = PriorState {
            verdict: diagnosis.verdict(),
            reason: explain::reason(self.platform, diagnosis),
            differences: found.map(Attestation::changes).unwrap_or_default(),
            written: found.map(|found| found.written.clone()).unwrap_or_default(),
        };
        // The state is shown at once, since the run may be interrupted before it has an outcome.
        if before.verdict != Verdict::Trusted {
            self.announce(format!("it is {}: {}", before.verdict, before.reason));
            places(&before.differences)
                .for_each(|place| self.announce(format!("  differs {place}")));
            places(&before.written).for_each(|place| self.announce(format!("  written {place}")));
        }
        match &mut self.before {
            Some(earlier) => earlier.add(before),
            None => self.before = Some(before),
        }
    }
}
