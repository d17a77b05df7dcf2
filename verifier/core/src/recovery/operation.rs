//! The operations that a device can be told to carry out, and their arguments.

use std::sync::Arc;
use std::time::Duration;

use hydra_files::{DataPackage, Package, PerDeviceDigests, Reference};
use hydra_patch::Patch;
use hydra_protocol::{Keys, Platform, Service};
use serde::{Deserialize, Serialize};

use crate::Examiner;

/// Something that a device can be told to do. [`crate::Device::recover`] carries it out.
#[derive(Clone)]
pub enum Operation {
    /// Reboots the device.
    Reset,
    /// Restores the pages that differ, and restarts their domains and the domains named here.
    Heal(Vec<String>),
    /// Wipes the vault, and the memory that the image declares erasable.
    Erase,
    /// Gives the device a ticket that puts off its watchdog, if the device is trusted.
    Feed,
    /// Installs another release or other per-device bytes, and keeps them only if their trial boot
    /// is trusted.
    Update(Update),
}

/// A release to move a device to.
#[derive(Clone)]
pub struct Update {
    /// The release's image and signature.
    pub package: Arc<Package>,
    /// Turns the image that the device should be running into the release's. Without a patch that
    /// suits, the device is asked what it has, which takes many more bytes.
    pub patch: Option<Arc<Patch>>,
    /// New per-device bytes. Without any, the release gets those that the device has.
    pub data: Option<Arc<DataPackage>>,
    /// What the device must hold once it runs the release.
    pub expected: Expected,
    /// An id for this attempt. A later run with the same id reports a failed trial, and starts no
    /// new one.
    pub attempt: u64,
    /// How long the trial must run without a crash before it is attested and kept.
    pub soak: Duration,
}

/// What a device on one release should hold.
#[derive(Clone)]
pub struct Expected {
    /// The release's reference, which must include the bytes of its regions.
    pub reference: Arc<Reference>,
    /// The sets of per-device bytes that the device may hold, the likeliest first. The list is
    /// empty if `reference` already holds this device's bytes.
    pub own: Vec<PerDeviceDigests>,
}

impl Expected {
    pub(super) fn examiner<'a>(&'a self, keys: &'a Keys, platform: Platform) -> Examiner<'a> {
        let own = self.own.first().unwrap_or(const { &PerDeviceDigests::NONE });
        Examiner { keys, platform, reference: &self.reference, own }
    }
}

impl From<Arc<Reference>> for Expected {
    fn from(reference: Arc<Reference>) -> Self {
        Self { reference, own: Vec::new() }
    }
}

/// How long to wait for a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    /// The wait for any one answer. A measurement of all memory gets ten times this.
    pub silence: Duration,
    /// The wait for the device to answer again after a reboot.
    pub boot: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { silence: Duration::from_secs(10), boot: Duration::from_secs(120) }
    }
}

/// A report of an operation's progress, for display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The operation has reached the step that this text describes.
    Step(String),
    /// How many of the image's bytes are on the card, and how many there are in all.
    Written(u64, u64),
}

impl Operation {
    /// Returns the service that the device's release must offer for this operation.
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
