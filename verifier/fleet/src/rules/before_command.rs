//! Records what a job measures before it sends a command that could destroy the evidence.

use std::time::Duration;

use super::transition::Transition;
use crate::model::{AlertKind, Cause, Outcome, Policy};
use hydra_verifier_core::policy::Measurement;
use hydra_verifier_core::{Attestation, WriteCursor};

impl Transition {
    /// Opens a finding, with its alert, for any changed memory or restored write in `found`.
    ///
    /// The observations stay as the poller left them, so this can never make a device trusted.
    pub fn record_before_command(&mut self, found: &Attestation, policy: &Policy) {
        let Some(welcome) = found.welcome else { return };
        let now = self.moment.now;
        let mut outcome =
            Outcome::begin(self.device.clone(), WriteCursor::default(), now, Duration::ZERO);
        outcome.take_welcome(&welcome);
        if !outcome.take_attestation(found.clone(), self.device.platform) {
            return;
        }
        // The fleet's copy of the per-device bytes is known to be wrong, so this is no finding.
        let known = self.device.observations.cause;
        if matches!(known, Cause::MissingData | Cause::ReplacedData)
            && matches!(found.measurement(), Some(Measurement::DiffersInPerDeviceBytes(_)))
            && found.written.is_empty()
        {
            return;
        }
        if self.record_findings(&outcome, false) {
            self.announce(policy, AlertKind::Finding);
        }
    }
}
