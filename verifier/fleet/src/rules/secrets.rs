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
    pub fn record_vault(
        &mut self,
        policy: &Policy,
        old: Option<&EnrolledVault>,
        new: &EnrolledVault,
    ) {
        let vault = new.fingerprint;
        let text = match (old, &new.doubt) {
            (None, _) => format!("the vault {vault} was enrolled"),
            (Some(old), _) if old.doubt == new.doubt => return,
            (_, None) => format!("the vault {vault} answers again"),
            (_, Some(doubt)) => {
                self.alert(policy, AlertKind::Vault).reason = Some(doubt.clone());
                doubt.clone()
            }
        };
        self.log(EventKind::Command, text);
    }

    /// Logs whether the vault took a secret.
    pub fn offer_secret(&mut self, item: &Item, offer: &Offer) {
        let refusal = offer.refusal.as_ref();
        let what = refusal.map_or("delivered".into(), |why| format!("not delivered: {why}"));
        self.log(EventKind::Command, format!("the secret {item} was {what}"));
    }
}
