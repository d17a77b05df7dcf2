//! The events and alerts about a device's secrets and its vault. None holds a secret's value.

use super::transition::Transition;
use crate::model::{AlertKind, EnrolledVault, EventKind, Offer, Policy};
use hydra_verifier_core::vault::{Fingerprint, Item};

impl Transition {
    /// Logs `what` happened to a secret, and has the device's watcher read its secrets again.
    pub fn change_secret(&mut self, item: &Item, what: &str) {
        self.device.edits += 1;
        self.log(EventKind::Command, format!("the secret {item} was {what}"));
    }

    /// Logs that an operator has named the device's vault, and has the secrets offered again.
    pub fn accept_vault(&mut self, vault: Fingerprint) {
        self.device.edits += 1;
        self.log(EventKind::Command, format!("the vault {vault} was accepted"));
    }

    /// Logs which vault answered a watcher. Each new doubt about the vault's identity is one alert.
    pub fn meet_vault(
        &mut self,
        policy: &Policy,
        old: Option<&EnrolledVault>,
        new: &EnrolledVault,
    ) {
        let vault = new.fingerprint;
        match (old.map(|old| &old.doubt), &new.doubt) {
            (None, _) => {
                _ = self.log(EventKind::Command, format!("the vault {vault} was enrolled"))
            }
            (Some(old), new) if old == new => {}
            (_, None) => {
                _ = self.log(EventKind::Command, format!("the vault {vault} answers again"))
            }
            (_, Some(doubt)) => {
                self.log(EventKind::Command, doubt.clone());
                self.alert(policy, AlertKind::Vault).reason = Some(doubt.clone());
            }
        }
    }

    /// Logs whether the vault took a secret.
    pub fn offer_secret(&mut self, item: &Item, offer: &Offer) {
        let what = offer
            .refusal
            .as_ref()
            .map_or("delivered".into(), |why| format!("not delivered: {why}"));
        self.log(EventKind::Command, format!("the secret {item} was {what}"));
    }
}
