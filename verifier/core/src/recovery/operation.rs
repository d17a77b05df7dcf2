//! What a device can be told to do, and what that takes.

use std::sync::Arc;
use std::time::Duration;

use hydra_files::{OwnDigests, Package, Reference};
use hydra_protocol::Service;
use serde::{Deserialize, Serialize};

/// What a device can be told to do.
#[derive(Clone)]
pub enum Operation {
    /// Reboot.
    Reset,
    /// Take back the pages that differ, and restart their domains. These domains restart in any case.
    Heal(Vec<String>),
    /// Wipe what is erasable.
    Erase,
    /// Take a ticket for its watchdog, if it is trusted.
    Feed,
    /// Try another release.
    Update(Update),
}

/// A release to move a device to.
#[derive(Clone)]
pub struct Update {
    /// Its signed image.
    pub package: Arc<Package>,
    /// What the device must hold once it runs that.
    pub expected: Expected,
    /// Names this attempt. With the same name, a later run reports a failed trial and starts no other.
    pub attempt: u64,
    /// How long the trial must run without a crash before it is attested and kept.
    pub soak: Duration,
}

/// What a device on one release should hold.
#[derive(Clone)]
pub struct Expected {
    /// With its regions' bytes.
    pub reference: Arc<Reference>,
    /// Each set of own bytes that it may have, the likeliest first. None, if the reference is its alone.
    pub own: Vec<OwnDigests>,
}

impl From<Arc<Reference>> for Expected {
    fn from(reference: Arc<Reference>) -> Self {
        Self { reference, own: Vec::new() }
    }
}

/// How long to wait for a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    /// For any answer. A measurement of all its memory gets ten times this.
    pub silence: Duration,
    /// For it to be back after a reboot.
    pub boot: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { silence: Duration::from_secs(10), boot: Duration::from_secs(120) }
    }
}

/// How a task is getting on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has come to this step.
    Step(String),
    /// The first of these numbers of the image's bytes are on the card, out of the second.
    Written(u64, u64),
}

impl Operation {
    /// The service that the device must offer.
    pub fn service(&self) -> Service {
        match self {
            Self::Reset => Service::Reset,
            Self::Heal(_) => Service::Heal,
            Self::Erase => Service::Erase,
            Self::Feed => Service::Watchdog,
            Self::Update(_) => Service::Update,
        }
    }
}
