//! What has happened to each device. An attestation that changes nothing leaves no entry.

use serde::Serialize;

use super::time::Time;
use super::verdict::FleetVerdict;
use crate::Pages;

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    pub kind: String,
    pub verdict: Option<String>,
    pub text: String,
    pub pages: Vec<Pages>,
}

/// Which events to keep. Open findings and waiting alerts are not events, and always stay.
#[derive(Clone, Copy)]
pub struct Retention {
    /// None that is older.
    pub since: Time,
    /// For each device, the newest so many.
    pub per_device: u32,
}
