//! What a release's recovery domain offers.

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
