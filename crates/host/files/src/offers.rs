//! What a release's recovery domain and its vault offer.

use std::collections::BTreeSet;

use hydra_manifest::Services;
use hydra_protocol::Service;
use serde::{Deserialize, Serialize};

/// What a release's recovery domain offers. The default is a release without that domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offers {
    /// The services are stored by name, since a later release may offer ones that are unknown here.
    pub services: Vec<String>,
    /// The numbers of the regions that can be healed.
    pub healable: BTreeSet<usize>,
    /// What an erase wipes, in order.
    pub erasable: Vec<Erasable>,
    /// How long a trial boot waits to be confirmed.
    pub trial_s: u32,
    /// How long a ticket puts off the watchdog.
    pub ticket_s: u32,
    /// The domains that must report their health before a trial is kept. Bit `n` of the device's
    /// set of awaited reports stands for the name with that index.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health_reports: Vec<String>,
    /// The room in bytes that a card made from this release has in each slot, for per-device bytes
    /// that come over the network. It is zero if the release does not know of that room.
    #[serde(skip_serializing_if = "is_zero")]
    pub data_room: u32,
}

/// Some memory that an erase wipes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasable {
    /// The name has the form `pd/name`.
    pub name: String,
    pub size: u64,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Offers {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty()
    }

    /// Returns the offered services that this program knows.
    pub fn services(&self) -> Services {
        self.services.iter().filter_map(|name| Service::from_text(name)).collect()
    }

    pub fn has(&self, service: Service) -> bool {
        self.services().has(service)
    }
}

/// What a release's vault offers besides signed evidence, which every vault gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VaultOffer {
    pub clients: Vec<VaultClient>,
    /// Whether the vault has a card on which its clients' items survive a reboot.
    pub has_card: bool,
    /// The age at which the vault's check of a client hashes a region again.
    pub rehash_s: u32,
}

/// A domain that uses the vault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VaultClient {
    pub pd: String,
    /// The most items that the client may store.
    pub items: u32,
    /// The most bytes that those items may have together.
    pub bytes: u32,
    /// Whether the vault checks, for every request, that the client's memory is unchanged.
    pub clean: bool,
}

impl VaultOffer {
    pub fn serves(&self, domain: &str) -> bool {
        self.clients.iter().any(|client| client.pd == domain)
    }
}
