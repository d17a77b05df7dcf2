//! What the history and the webhook get of a device's secrets and its vault, which is never their bytes.

use super::transition::Transition;
use crate::model::{AlertKind, EnrolledVault, EventKind, Offer, Policy};
use hydra_verifier_core::vault::{Fingerprint, Item};

impl Transition {
    /// A secret was set or removed, as `what` says. The device's watcher reads them again.
    pub fn change_secret(&mut self, item: &Item, what: &str) {
        self.device.edits += 1;
        self.log(EventKind::Command, format!("the secret {item} was {what}"));
    }

    /// An operator has named its vault. The device's watcher offers the secrets again.
    pub fn accept_vault(&mut self, vault: Fingerprint) {
        self.device.edits += 1;
        self.log(EventKind::Command, format!("the vault {vault} was accepted"));
    }

    /// A watcher has asked which vault answers. Each new doubt about that is one alert.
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

    /// Its vault was offered one.
    pub fn offer_secret(&mut self, item: &Item, offer: &Offer) {
        let what = offer
            .refusal
            .as_ref()
            .map_or("delivered".into(), |why| format!("not delivered: {why}"));
        self.log(EventKind::Command, format!("the secret {item} was {what}"));
    }
}
