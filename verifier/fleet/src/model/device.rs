//! One device's stored state, and the outcome of an attempt to attest it.

use std::net::SocketAddr;

use hydra_files::typed::Address;
use serde::{Deserialize, Serialize};

use super::time::Time;
use super::verdict::Cause;
use hydra_verifier_core::replicas::HardwareFaults;
use hydra_verifier_core::{Pages, Platform, WriteCursor};

/// All that the rules know of a device. Its key, per-device bytes and history are stored apart.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceState {
    /// The store's number for the device, which no later device gets.
    pub number: i64,
    /// The operator's name for the device. Case does not matter.
    pub id: String,
    /// The group's name, as it was first spelt.
    pub group: String,
    pub platform: Platform,
    /// The enrolled address. A device that checks in needs none.
    pub address: Option<Address>,
    pub generation: u32,
    pub revoked: bool,
    /// A counter that rises when the device's per-device bytes, secrets or vault change, so that
    /// its watcher reads them again.
    pub edits: i64,
    /// How many rechecks have ever been asked for. See [`Self::has_answered_recheck`].
    pub rechecks: i64,
    /// The run of the watcher that took the device over because the device checked in there.
    pub claimed_by: Option<i64>,
    pub observations: Observations,
    pub last_attempt: Option<Attempt>,
    pub findings: Vec<OpenFinding>,
    /// The causes of the verdict and of the observations, at the history's last verdict event.
    pub logged: Option<(Cause, Cause)>,
    /// The cause that the device's last alert announced.
    pub announced: Option<Cause>,
}

/// What the fleet has learnt of a device. An attempt without an answer keeps what was known of the
/// release and the boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observations {
    /// What the latest attempt showed, before the policy and open findings are considered.
    pub cause: Cause,
    /// The cause as a sentence.
    pub reason: String,
    /// The id of the release that the device booted.
    pub release: Option<String>,
    pub boot_id: Option<String>,
    /// The boot's number, if the device has a boot counter.
    pub boot_count: Option<u64>,
    /// Where the last fresh report came from.
    pub reached_at: Option<SocketAddr>,
    /// How many times domains have crashed in this boot.
    pub crashes: u32,
    /// The latest crash, as a phrase that names its domain, function and address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_crash: Option<Box<str>>,
    /// Why the device did not boot from its active slot, if it did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Box<str>>,
    /// What the device's voters have found in this boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware_faults: Option<Box<HardwareFaults>>,
    pub differences: Vec<Pages>,
    /// The per-device bytes with which the device last matched, if its release has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<DataSeen>>,
}

/// The release, boot and per-device bytes with which a device last matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataSeen {
    pub release: String,
    pub boot_id: Option<String>,
    /// The highest [`GivenBytes::number`] that the device has been seen to hold.
    pub number: i64,
}

/// A device's value for one per-device byte range, as an import or an update gave it.
#[derive(Clone, Debug)]
pub struct GivenBytes {
    /// A later value has a higher number.
    pub number: i64,
    /// The name of the byte range.
    pub part: String,
    pub release: String,
    pub bytes: Vec<u8>,
    /// Whether an update that may still fall back is to bring the value. Seeing the device with
    /// such a value does not end the earlier ones.
    pub is_tentative: bool,
}

/// The time span in which an attempt counts, by the store's steady clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validity {
    /// The run of the watcher that made the attempt.
    pub run: i64,
    pub began_ms: i64,
    pub expires_ms: i64,
}

/// The times and counts that change with every attempt at a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub validity: Validity,
    pub began: Time,
    /// The start of the last attempt that left the device trusted.
    pub trusted: Option<Time>,
    /// When the device last hashed all of its memory.
    pub full_pass: Option<Time>,
    /// Attempts in a row that got no answer, or that found yet another boot still loading.
    pub misses: u32,
    /// [`DeviceState::rechecks`] when the attempt began.
    pub rechecks: i64,
}

/// The result of one attempt at a device, on its way to the rules.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub device: i64,
    pub id: String,
    /// The generation of the key that was used.
    pub generation: u32,
    /// The device's observations, as this attempt leaves them.
    pub observations: Observations,
    /// Pages that nothing should write, and that were written.
    pub written: Vec<Pages>,
    /// Whether the search for pages was cut short.
    pub cut_short: bool,
    /// Whether the outcome differs from the previous one, or someone is waiting for it.
    pub is_news: bool,
    /// The new write cursor. Storing it together with `written` means that a crash loses no write.
    pub cursor: WriteCursor,
    pub began: Time,
    /// The host's uptime when the attempt began.
    pub began_ms: i64,
    /// The host's uptime at which the attempt stops counting.
    pub expires_ms: i64,
    /// When the oldest digest in the report was made, if there was a report.
    pub full_pass: Option<Time>,
    /// [`DeviceState::rechecks`] when the attempt began.
    pub rechecks: i64,
}

/// Changed memory or a restored write. A finding stays open until an operator acknowledges it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenFinding {
    /// [`Cause::ChangedMemory`] or [`Cause::RestoredWrite`].
    pub cause: Cause,
    pub release: String,
    pub since: Time,
    pub pages: Vec<Pages>,
    /// Whether a hash-tree search was cut short, so that `pages` may include unaffected pages.
    #[serde(rename = "rough")]
    pub approximate: bool,
    /// The boot in which all the approximate pages were found, if that was a single boot. Only a
    /// later search in the same boot can tell which of them were affected.
    #[serde(skip)]
    pub approximate_in: Option<String>,
}

impl DeviceState {
    /// Returns the state of a device that has just been enrolled. The store gives it its number.
    pub fn new(id: String, group: String, platform: Platform, generation: u32) -> Self {
        Self {
            number: 0,
            id,
            group,
            platform,
            address: None,
            generation,
            revoked: false,
            edits: 0,
            rechecks: 0,
            claimed_by: None,
            observations: Observations::default(),
            last_attempt: None,
            findings: Vec::new(),
            logged: None,
            announced: None,
        }
    }

    /// Returns whether the last attempt began after this many rechecks had been asked for. This
    /// shows that an attempt came after a command, without relying on any clock.
    pub fn has_answered_recheck(&self, rechecks: i64) -> bool {
        self.last_attempt.is_some_and(|attempt| attempt.rechecks >= rechecks)
    }

    /// Returns the address of the last report, or else the enrolled address.
    pub fn shown_address(&self) -> Option<String> {
        let reached_at = self.observations.reached_at.map(|address| address.to_string());
        reached_at.or_else(|| self.address.as_ref().map(Address::to_string))
    }
}

impl Outcome {
    /// Returns whether the outcome is from another boot than `old`.
    pub fn shows_reboot_since(&self, old: &Observations) -> bool {
        old.boot_id.is_some() && old.boot_id != self.observations.boot_id
    }

    /// Returns whether the outcome shows changed memory or a restored write.
    pub fn has_finding(&self) -> bool {
        self.observations.cause == Cause::ChangedMemory || !self.written.is_empty()
    }
}
