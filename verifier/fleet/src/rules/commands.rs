//! What an operator's commands do to a device.

use anyhow::{Result, ensure};
use hydra_files::typed::Address;

use super::transition::Transition;
use crate::model::{AlertKind, Cause, DeviceState, EventKind, OpenFinding, Policy};
use hydra_verifier_core::WriteCursor;

impl Transition {
    /// Starts a new device's history.
    pub fn enrol(&mut self) {
        let DeviceState { group, generation, .. } = &self.device;
        let text = format!("enrolled in {group}, with key generation {generation}");
        self.log(EventKind::Enrolled, text);
    }

    /// Moves on to a later generation of the key. No attempt under the old key counts any more.
    pub fn rekey(&mut self, generation: u32) -> Result<()> {
        let device = &mut self.device;
        ensure!(
            generation > device.generation,
            "{} is at key generation {} already, and this is generation {generation}; \
             `hydra-image provision --rotate` makes the next",
            device.id,
            device.generation
        );
        device.generation = generation;
        device.revoked = false;
        device.observations.cause = Cause::NotYetAttested;
        device.observations.differences = Vec::new();
        self.cursor = Some(WriteCursor::default());
        self.log(EventKind::Rekeyed, format!("key generation {generation} was accepted"));
        Ok(())
    }

    pub fn revoke(&mut self, policy: &Policy, note: Option<&str>) {
        if !std::mem::replace(&mut self.device.revoked, true) {
            let note = note.map_or(String::new(), |note| format!(": {note}"));
            self.log(EventKind::Revoked, format!("its key was revoked{note}"));
            self.announce(policy, AlertKind::Revoked);
        }
    }

    /// Asks the watcher for a full pass.
    pub fn recheck(&mut self) {
        self.device.rechecks += 1;
        if self.by.is_some() {
            self.log(EventKind::Recheck, "a full pass was asked for".into());
        }
    }

    /// Opens again the findings that a return to a backup would lose.
    pub fn replay_findings(&mut self, policy: &Policy, findings: Vec<OpenFinding>) {
        let mut lacked = false;
        for finding in findings {
            lacked |= self.add_finding(finding, None);
        }
        if lacked {
            self.announce(policy, AlertKind::Finding);
        }
    }

    /// Clears the findings. If memory still differs, the next attestation opens another.
    pub fn acknowledge(&mut self, note: &str) {
        let pages = self.device.findings.drain(..).flat_map(|finding| finding.pages).collect();
        self.log_pages(EventKind::Ack, note.into(), pages);
    }

    /// Fails if the device has an open finding, which would be removed with it.
    pub fn check_removable(&self) -> Result<()> {
        let device = &self.device;
        ensure!(device.findings.is_empty(), "{} has an open finding; `ack` it first", device.id);
        Ok(())
    }

    /// Moves the device to a group, which the policy must have.
    pub fn set_group(&mut self, group: &str) {
        if std::mem::replace(&mut self.device.group, group.into()) != group {
            self.log(EventKind::Edited, format!("moved to {group}"));
        }
    }

    /// Sets the enrolled address. With `None`, the device is tried only where it checks in.
    pub fn set_address(&mut self, address: Option<&Address>) {
        if self.device.address.as_ref() != address {
            self.device.address = address.cloned();
            self.device.observations.reached_at = None;
            let address = address.map_or("none".into(), Address::to_string);
            self.log(EventKind::Edited, format!("its address was set to {address}"));
        }
    }
}
