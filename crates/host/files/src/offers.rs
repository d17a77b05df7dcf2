//! What a release's recovery domain and its vault offer.

use std::collections::BTreeSet;

use hydra_manifest::Services;
use hydra_protocol::Service;
use serde::{Deserialize, Serialize};

/// What a release's recovery domain offers. By default it has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offers {
    /// By name, since a later release may offer more.
    pub services: Vec<String>,
    /// The numbers of the regions that it can heal.
    pub healable: BTreeSet<usize>,
    /// What an erase wipes, in order.
    pub erasable: Vec<Erasable>,
    /// How many seconds it waits on trial to be confirmed.
    pub trial_s: u32,
    /// How many seconds a ticket for its watchdog lasts.
    pub ticket_s: u32,
    /// The domains that must report their health before a trial is kept. Bit `n` of the device's
    /// set of awaited reports stands for the name with that index.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health_reports: Vec<String>,
}

/// Some memory that an erase wipes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasable {
    /// Its domain and its own name, as `pd/name`.
    pub name: String,
    /// Its length.
    pub size: u64,
}

impl Offers {
    /// Whether it offers nothing.
    pub fn is_empty(&self) -> bool {
        self.services.is_empty()
    }

    /// The services that this program knows.
    pub fn services(&self) -> Services {
        self.services.iter().filter_map(|name| Service::from_text(name)).collect()
    }

    /// Whether it offers this.
    pub fn has(&self, service: Service) -> bool {
        self.services().has(service)
    }
}

/// A release's vault. Each offers evidence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VaultOffer {
    /// The domains that use it.
    pub clients: Vec<VaultClient>,
    /// Whether it has a card to keep their items on.
    pub has_card: bool,
    /// A check of a client hashes a region anew after so many seconds.
    pub rehash_s: u32,
}

/// A domain that uses the vault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VaultClient {
    /// Its name.
    pub pd: String,
    /// How many items it may have.
    pub items: u32,
    /// How many bytes they may have together.
    pub bytes: u32,
    /// Whether every request of its demands that it is clean.
    pub clean: bool,
}

impl VaultOffer {
    /// Whether it serves the domain with this name.
    pub fn serves(&self, domain: &str) -> bool {
        self.clients.iter().any(|client| client.pd == domain)
    }
}
