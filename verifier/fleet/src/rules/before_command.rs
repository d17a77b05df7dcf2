//! What a command's own measurement does to a device, before the command destroys the evidence.

use std::time::Duration;

use super::transition::Transition;
use crate::model::{AlertKind, Cause, Outcome, Policy};
use hydra_verifier_core::policy::Measurement;
use hydra_verifier_core::{Attestation, WriteCursor};

impl Transition {
    /// Takes in what a command has measured before it changes the device. Any changed memory or
    /// restored write opens a finding, with its alert.
    ///
    /// The device's evidence stays as its poller left it, so this measurement vouches for nothing.
    pub fn record_before_command(&mut self, found: &Attestation, policy: &Policy) {
        let Some(welcome) = found.welcome else { return };
        let now = self.moment.now;
        let mut outcome =
            Outcome::begin(self.device.clone(), WriteCursor::default(), now, Duration::ZERO);
        outcome.take_welcome(&welcome);
        if !outcome.take_attestation(found.clone(), self.device.platform) {
            return;
        }
        // The watcher already knows that the fleet's copy of those bytes is not the device's.
        let known = self.device.observations.cause;
        if matches!(known, Cause::MissingData | Cause::ReplacedData)
            && matches!(found.measurement(), Some(Measurement::DiffersInOwnBytes(_)))
            && found.written.is_empty()
        {
            return;
        }
        if self.record_findings(&outcome, false) {
            self.announce(policy, AlertKind::Finding);
        }
    }
}
