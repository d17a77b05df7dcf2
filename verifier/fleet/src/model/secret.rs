//! A secret that the fleet keeps for a device's vault.

use serde::Serialize;

use super::device::DeviceState;
use hydra_verifier_core::vault::{Fingerprint, Item, Secret};

/// A secret, as it is stored.
#[derive(Clone)]
pub struct StoredSecret {
    /// Its domain and its name.
    pub item: Item,
    /// `None` if what is stored is damaged.
    pub secret: Option<Secret>,
    /// The last time that a vault was offered it.
    pub offer: Option<Offer>,
    /// Whether a restore could not tell if it had been withdrawn. It is then not delivered.
    pub is_held: bool,
    /// Whether the device has it as a member of its group, and loses it with a move.
    pub is_for_group: bool,
    /// For a secret that an earlier release stored, the group that the device was in at the upgrade.
    /// The secret may be that group's, so it is held back while the device is in another.
    pub only_in_group: Option<String>,
}

/// The one vault that gets a device's secrets.
#[derive(Clone, Debug, PartialEq)]
pub struct EnrolledVault {
    /// Its fingerprint.
    pub fingerprint: Fingerprint,
    /// Why what last answered for the device is not known to be this vault.
    pub doubt: Option<String>,
    /// What its last proof left open.
    pub limit: Option<String>,
}

impl EnrolledVault {
    /// One that nothing speaks against.
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, doubt: None, limit: None }
    }
}

/// What one boot's vault made of a secret.
#[derive(Clone)]
pub struct Offer {
    /// That boot.
    pub boot_id: String,
    /// Why it did not take it.
    pub refusal: Option<String>,
}

/// How a secret stands, in the user's terms.
#[derive(Serialize)]
#[expect(missing_docs, reason = "docs/guides/evidence.md describes each field")]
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
    /// Its offer to the boot that the device was last seen in.
    pub fn latest_offer(&self, device: &DeviceState) -> Option<&Offer> {
        self.offer
            .as_ref()
            .filter(|offer| Some(&offer.boot_id) == device.observations.boot_id.as_ref())
    }

    /// Why the secret is held back until an operator decides about it, if it is.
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

    /// How it stands.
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
