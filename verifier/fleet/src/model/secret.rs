//! The secrets that the fleet keeps for a device, and the vault that receives them.

use serde::Serialize;

use super::device::DeviceState;
use hydra_verifier_core::vault::{Fingerprint, Item, Secret};

#[derive(Clone)]
pub struct StoredSecret {
    pub item: Item,
    /// `None` if what is stored is damaged.
    pub secret: Option<Secret>,
    /// The result of the latest offer to a vault.
    pub offer: Option<Offer>,
    /// Whether the secret is held back, because a restore could not tell if it had been withdrawn.
    pub is_held: bool,
    /// Whether the device has the secret as a member of its group, and loses it on leaving.
    pub is_for_group: bool,
    /// For a secret that an earlier release stored, the device's group at the upgrade. The secret
    /// may be that group's, so it is held back while the device is in another.
    pub only_in_group: Option<String>,
}

/// The one vault that gets a device's secrets.
#[derive(Clone, Debug, PartialEq)]
pub struct EnrolledVault {
    pub fingerprint: Fingerprint,
    /// Why the vault that last answered is not known to be this one.
    pub doubt: Option<String>,
    /// What the vault's last proof of its identity did not cover.
    pub limit: Option<String>,
}

impl EnrolledVault {
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, doubt: None, limit: None }
    }
}

/// How a vault answered the offer of a secret, in one boot.
#[derive(Clone)]
pub struct Offer {
    pub boot_id: String,
    /// Why the vault did not take the secret. `None` if it did.
    pub refusal: Option<String>,
}

/// A secret's status as the user sees it. `docs/guides/evidence.md` describes each field.
#[derive(Serialize)]
pub struct SecretStatus {
    pub id: String,
    pub pd: String,
    pub name: String,
    pub delivered: bool,
    pub refusal: Option<String>,
    pub group: Option<String>,
    pub vault: Option<String>,
}

impl StoredSecret {
    /// Returns the secret's offer in the boot that the device was last seen in.
    pub fn latest_offer(&self, device: &DeviceState) -> Option<&Offer> {
        self.offer
            .as_ref()
            .filter(|offer| Some(&offer.boot_id) == device.observations.boot_id.as_ref())
    }

    /// Returns why the secret is held back until an operator decides about it, or `None`.
    pub fn hold(&self, device: &DeviceState) -> Option<String> {
        let cause = match &self.only_in_group {
            _ if self.is_held => {
                "it may have been withdrawn after the backup that was restored".into()
            }
            Some(group) if *group != device.group => {
                format!("it may belong to the group {group}, which the device has left")
            }
            _ => return None,
        };
        Some(format!("{cause}; use `secret --resume` or `--remove`, or set it again"))
    }

    pub fn status(&self, device: &DeviceState, vault: Option<&EnrolledVault>) -> SecretStatus {
        let offer = self.latest_offer(device);
        SecretStatus {
            id: device.id.clone(),
            pd: self.item.pd().into(),
            name: self.item.name().into(),
            delivered: offer.is_some_and(|offer| offer.refusal.is_none()),
            refusal: self.hold(device).or_else(|| offer?.refusal.clone()),
            group: self.is_for_group.then(|| device.group.clone()),
            vault: vault.map(|vault| vault.fingerprint.to_string()),
        }
    }
}
