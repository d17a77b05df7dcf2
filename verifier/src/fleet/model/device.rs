//! What is known of one device.

use std::net::SocketAddr;

use hydra_files::typed::Address;
use serde::{Deserialize, Serialize};

use super::time::Time;
use super::verdict::Cause;
use crate::{Pages, Platform, WriteCursor};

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
    /// Rises when its own bytes change.
    pub edits: i64,
    /// How many rechecks have been asked for.
    pub rechecks: i64,
    /// What attestations have shown.
    pub evidence: Evidence,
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
pub struct Evidence {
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
    /// The pages that differed from the release.
    pub differences: Vec<Pages>,
}

/// The times and counts that change with every attempt at a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    /// The run of the watcher that made it.
    pub run: i64,
    /// The host's uptime at which it stops counting.
    pub expires_ms: i64,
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
    /// The generation of the key that was used.
    pub generation: u32,
    /// The device's evidence, as this attempt leaves it.
    pub evidence: Evidence,
    /// Pages that nothing should write, and that were written.
    pub written: Vec<Pages>,
    /// Whether the search for pages was cut short.
    pub approximate: bool,
    /// It is stored together with `written`, so that a crash in between loses no write.
    pub cursor: WriteCursor,
    /// When the attempt began.
    pub began: Time,
    /// The host's uptime at which it stops counting.
    pub expires_ms: i64,
    /// When the oldest digest in the report was made, if there was a report.
    pub full_pass: Option<Time>,
    /// How many rechecks had been asked for when it began.
    pub rechecks: i64,
}

/// Changed memory or a restored write. It stays until someone acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize)]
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
}

impl OpenFinding {
    /// Adds what another attestation found. Exact pages take the place of approximate ones.
    pub fn add(&mut self, pages: &[Pages], approximate: bool) {
        match (self.approximate, approximate) {
            (false, true) => return,
            (true, false) => (self.pages, self.approximate) = (Vec::new(), false),
            _ => {}
        }
        self.pages.extend_from_slice(pages);
        self.pages.sort_by(|a, b| (&a.pd, a.start).cmp(&(&b.pd, b.start)));
        self.pages.dedup_by(|next, run| {
            let joins = (&run.pd, &run.region) == (&next.pd, &next.region) && next.start <= run.end;
            if joins {
                run.end = run.end.max(next.end);
                next.symbols.retain(|symbol| !run.symbols.contains(symbol));
                run.symbols.append(&mut next.symbols);
            }
            joins
        });
    }
}
