//! What has happened to each device. An attestation that changes nothing leaves no entry.

use serde::{Deserialize, Serialize};

use super::time::Time;
use super::verdict::FleetVerdict;
use hydra_verifier_core::Pages;

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    /// The device was added.
    Enrolled,
    /// An operator changed its group or its address.
    Edited,
    /// Its key was revoked.
    Revoked,
    /// It was given its next key.
    Rekeyed,
    /// Its verdict changed, or what was measured under an open finding did.
    Verdict,
    /// A finding was opened or widened.
    Finding,
    /// An operator cleared its findings.
    Ack,
    /// It reported another boot id.
    Reboot,
    /// It reported another release.
    Update,
    /// It reported from another address.
    Address,
    /// One of its domains crashed.
    Crash,
    /// An operator's token asked for a full pass.
    Recheck,
    /// A reset, a heal, an erase or an update was asked for, or has ended. Or a secret was set,
    /// delivered or removed.
    Command,
    /// The copies of one of its domains differed.
    Hardware,
}

impl EventKind {
    /// In order.
    pub const ALL: [Self; 14] = [
        Self::Enrolled,
        Self::Edited,
        Self::Revoked,
        Self::Rekeyed,
        Self::Verdict,
        Self::Finding,
        Self::Ack,
        Self::Reboot,
        Self::Update,
        Self::Address,
        Self::Crash,
        Self::Recheck,
        Self::Command,
        Self::Hardware,
    ];
}

/// An event that a rule asks to be added to a device's history.
#[derive(Clone, Debug, PartialEq)]
pub struct NewEvent {
    /// When it was recorded.
    pub time: Time,
    /// What it is about.
    pub kind: EventKind,
    /// The new verdict, for [`EventKind::Verdict`].
    pub verdict: Option<FleetVerdict>,
    /// A sentence for people.
    pub text: String,
    /// The pages that it concerns.
    pub pages: Vec<Pages>,
    /// The operator whose token caused it.
    pub by: Option<String>,
}

/// An event as the history gives it back.
#[derive(Serialize)]
#[expect(missing_docs, reason = "the rest are as in `NewEvent`")]
pub struct Event {
    /// Rises with each event of the fleet.
    pub number: i64,
    pub time: Time,
    /// The device's id.
    pub device: String,
    /// The group that it is in now.
    pub group: String,
    pub kind: String,
    pub verdict: Option<String>,
    pub text: String,
    pub pages: Vec<Pages>,
    pub by: Option<String>,
}

/// Which events to read. The default takes all.
#[derive(Clone, Default)]
pub struct HistoryFilter {
    /// Only those of the device with this number.
    pub device: Option<i64>,
    /// Only those of the devices that are in this group now, as the policy spells it.
    pub group: Option<String>,
    /// Only those of these kinds, if there are any.
    pub kinds: Vec<EventKind>,
    /// None that is older.
    pub since: Option<Time>,
    /// Only those that are older.
    pub until: Option<Time>,
    /// Only those with a lower number.
    pub before: Option<i64>,
    /// Only those with a higher number. The limit then counts from there.
    pub after: Option<i64>,
    /// Only the newest so many.
    pub limit: Option<u32>,
}
