//! The events in each device's history. An attestation that changes nothing adds no event.

use serde::{Deserialize, Serialize};

use super::time::Time;
use super::verdict::FleetVerdict;
use hydra_verifier_core::Pages;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Enrolled,
    /// An operator changed the device's group or address.
    Edited,
    Revoked,
    Rekeyed,
    /// The verdict changed, or the measurement did while an open finding held the verdict.
    Verdict,
    Finding,
    /// An operator cleared the device's findings.
    Ack,
    Reboot,
    /// The device reported another release, or that it had booted its inactive slot.
    Update,
    /// A fresh report came from another address.
    Address,
    Crash,
    /// An operator asked for a full pass through the page or the API.
    Recheck,
    /// A job was queued or has ended, or something happened to a secret or to the vault.
    Command,
    /// The copies of a replicated domain differed.
    Hardware,
}

impl EventKind {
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
    pub time: Time,
    pub kind: EventKind,
    /// The new verdict, for [`EventKind::Verdict`].
    pub verdict: Option<FleetVerdict>,
    pub text: String,
    pub pages: Vec<Pages>,
    /// The operator's name, if a request with an API token caused the event.
    pub by: Option<String>,
}

/// An event as the history gives it back.
#[derive(Serialize)]
pub struct Event {
    pub number: i64,
    pub time: Time,
    pub device: String,
    /// The group that the device is in now.
    pub group: String,
    pub kind: String,
    pub verdict: Option<String>,
    pub text: String,
    pub pages: Vec<Pages>,
    pub by: Option<String>,
}

/// Which events to read. The default admits all.
#[derive(Clone, Default)]
pub struct HistoryFilter {
    pub device: Option<i64>,
    /// The group that the devices are in now, as the policy spells it.
    pub group: Option<String>,
    /// The kinds to admit. An empty list admits all.
    pub kinds: Vec<EventKind>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub before: Option<i64>,
    /// Only events with a higher number. The limit then counts up from there.
    pub after: Option<i64>,
    /// How many of the newest events to read.
    pub limit: Option<u32>,
}
