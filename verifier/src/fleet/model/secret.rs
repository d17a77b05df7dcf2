//! A secret that the fleet keeps for a device's vault.

use serde::Serialize;

use super::device::DeviceState;
use crate::vault::{Fingerprint, Item, Secret};

/// A secret, as it is stored.
#[derive(Clone)]
pub struct KeptSecret {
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
#[expect(missing_docs, reason = "docs/evidence.md describes each field")]
pub struct SecretStatus {
    pub id: String,
    pub pd: String,
    pub name: String,
    pub delivered: bool,
    pub refusal: Option<String>,
    pub group: Option<String>,
    pub vault: Option<String>,
}

impl KeptSecret {
    /// Its offer to the boot that the device was last seen in.
    pub fn latest_offer(&self, device: &DeviceState) -> Option<&Offer> {
        self.offer.as_ref().filter(|offer| Some(&offer.boot_id) == device.evidence.boot_id.as_ref())
    }

    /// How it stands.
    pub fn status(&self, device: &DeviceState, vault: Option<&EnrolledVault>) -> SecretStatus {
        let offer = self.latest_offer(device);
        SecretStatus {
            id: device.id.clone(),
            pd: self.item.pd().into(),
            name: self.item.name().into(),
            delivered: offer.is_some_and(|offer| offer.refusal.is_none()),
            refusal: offer.and_then(|offer| offer.refusal.clone()),
            group: self.is_for_group.then(|| device.group.clone()),
            vault: vault.map(|vault| vault.fingerprint.to_string()),
        }
    }
}
