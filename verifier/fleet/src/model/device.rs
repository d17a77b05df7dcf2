//! What is known of one device.

use std::net::SocketAddr;

use hydra_files::typed::Address;
use serde::{Deserialize, Serialize};

use super::time::Time;
use super::verdict::Cause;
use hydra_verifier_core::replicas::HardwareFaults;
use hydra_verifier_core::{Pages, Platform, WriteCursor};

/// All that the rules know of a device. Its key, its own bytes and its history are stored apart.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceState {
    /// The store's name for it, which is never used again.
    pub number: i64,
    /// The operator's name for it. Case does not matter.
    pub id: String,
    /// Its group, as that was first spelt.
    pub group: String,
    /// What it is enrolled as.
    pub platform: Platform,
    /// Where it is enrolled, unless it checks in.
    pub address: Option<Address>,
    /// Its key's generation.
    pub generation: u32,
    /// Whether it has no key at present.
    pub revoked: bool,
    /// Rises when its own bytes or its secrets change.
    pub edits: i64,
    /// How many rechecks have been asked for.
    pub rechecks: i64,
    /// The run of the watcher that it checked in at, because its own could not reach it.
    pub claimed_by: Option<i64>,
    /// What attestations have shown.
    pub observations: Observations,
    /// The latest of them.
    pub last_attempt: Option<Attempt>,
    /// What nobody has acknowledged yet.
    pub findings: Vec<OpenFinding>,
    /// The verdict's cause and the evidence's, when the history last got a verdict.
    pub logged: Option<(Cause, Cause)>,
    /// The cause in its last alert.
    pub announced: Option<Cause>,
}

/// What attestations have shown. It seldom changes, and silence keeps what was known before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observations {
    /// What the latest attempt alone showed.
    pub cause: Cause,
    /// The same as a sentence.
    pub reason: String,
    /// The id of the release that the device booted.
    pub release: Option<String>,
    /// The id of that boot.
    pub boot_id: Option<String>,
    /// Its number, if the device has a boot counter.
    pub boot_count: Option<u64>,
    /// Where its last fresh report came from.
    pub reached_at: Option<SocketAddr>,
    /// Crashes in that boot.
    pub crashes: u32,
    /// The latest of those crashes, as a phrase that names its domain, function and address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_crash: Option<Box<str>>,
    /// Why that boot is not from the slot that the device keeps, if it is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Box<str>>,
    /// What its voters have found in that boot, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware_faults: Option<Box<HardwareFaults>>,
    /// The pages that differed from the release.
    pub differences: Vec<Pages>,
    /// The own bytes that it last matched with, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<DataSeen>>,
}

/// Where a device last matched with own bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataSeen {
    /// In the release with this id.
    pub release: String,
    /// In this boot.
    pub boot_id: Option<String>,
    /// The highest [`GivenBytes::number`] that it has been seen to have taken up.
    pub number: i64,
}

/// A device's own bytes for one part, as an import gave them.
#[derive(Clone, Debug)]
pub struct GivenBytes {
    /// Later ones have a higher number.
    pub number: i64,
    /// The part's name.
    pub part: String,
    /// The id of the release that they were given for.
    pub release: String,
    /// The bytes.
    pub bytes: Vec<u8>,
}

/// For how long an attempt counts. Its times are by the store's steady clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validity {
    /// The run of the watcher that made it.
    pub run: i64,
    /// When it began.
    pub began_ms: i64,
    /// When it stops counting.
    pub expires_ms: i64,
}

/// The times and counts that change with every attempt at a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    /// For how long it counts.
    pub validity: Validity,
    /// When it began.
    pub began: Time,
    /// When the last attempt began that left the device trusted.
    pub trusted: Option<Time>,
    /// When the device last hashed all of its memory.
    pub full_pass: Option<Time>,
    /// Attempts in a row that got no answer.
    pub misses: u32,
    /// How many rechecks had been asked for when it began.
    pub rechecks: i64,
}

/// The result of one attempt at a device, on its way to the rules.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The device's number.
    pub device: i64,
    /// Its id, for the log.
    pub id: String,
    /// The generation of the key that was used.
    pub generation: u32,
    /// The device's evidence, as this attempt leaves it.
    pub observations: Observations,
    /// Pages that nothing should write, and that were written.
    pub written: Vec<Pages>,
    /// Whether the search for pages was cut short.
    pub cut_short: bool,
    /// Whether it says anything that the outcome before it did not.
    pub is_news: bool,
    /// It is stored together with `written`, so that a crash in between loses no write.
    pub cursor: WriteCursor,
    /// When the attempt began.
    pub began: Time,
    /// The same by the host's uptime.
    pub began_ms: i64,
    /// The host's uptime at which it stops counting.
    pub expires_ms: i64,
    /// When the oldest digest in the report was made, if there was a report.
    pub full_pass: Option<Time>,
    /// How many rechecks had been asked for when it began.
    pub rechecks: i64,
}

/// Changed memory or a restored write. It stays until someone acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenFinding {
    /// Which of the two it is.
    pub cause: Cause,
    /// The id of the release that it was found in.
    pub release: String,
    /// When it was first found.
    pub since: Time,
    /// Where.
    pub pages: Vec<Pages>,
    /// Whether a search was cut short, so that `pages` has more than were affected.
    #[serde(rename = "rough")]
    pub approximate: bool,
    /// The one boot in which all its approximate pages were found. Only there can a later search
    /// tell which of them were affected.
    #[serde(skip)]
    pub approximate_in: Option<String>,
}

impl DeviceState {
    /// A device that has just been enrolled.
    pub fn new(id: String, group: String, platform: Platform, generation: u32) -> Self {
        let (number, address, revoked, edits, rechecks, claimed_by) = Default::default();
        let (evidence, last_attempt, findings, logged, announced) = Default::default();
        Self {
            number,
            id,
            group,
            platform,
            address,
            generation,
            revoked,
            edits,
            rechecks,
            claimed_by,
            observations: evidence,
            last_attempt,
            findings,
            logged,
            announced,
        }
    }

    /// Whether its last attempt began after it had been asked for this many rechecks.
    ///
    /// This orders an attempt after a command without any clock.
    pub fn has_answered_recheck(&self, rechecks: i64) -> bool {
        self.last_attempt.is_some_and(|attempt| attempt.rechecks >= rechecks)
    }

    /// Where it last reported from, or else where it is enrolled.
    pub fn shown_address(&self) -> Option<String> {
        let reached_at = self.observations.reached_at.map(|address| address.to_string());
        reached_at.or_else(|| self.address.as_ref().map(Address::to_string))
    }
}

impl Outcome {
    /// Whether it is from a later boot than `old`.
    pub fn shows_reboot_since(&self, old: &Observations) -> bool {
        old.boot_id.is_some() && old.boot_id != self.observations.boot_id
    }

    /// Whether it shows changed memory or a restored write.
    pub fn has_finding(&self) -> bool {
        self.observations.cause == Cause::ChangedMemory || !self.written.is_empty()
    }
}
