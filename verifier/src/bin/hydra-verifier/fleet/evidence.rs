//! What attestations have shown of a device.

use std::net::SocketAddr;

use hydra_verifier::{Looks, Pages};
use serde::{Deserialize, Serialize};

use super::clock::Time;
use super::standing::Cause;

/// All that is stored of a device, but for its key and its history.
pub struct Record {
    pub number: i64,
    pub id: String,
    pub group: String,
    pub platform: String,
    pub address: Option<String>,
    pub generation: u32,
    pub revoked: bool,
    pub seen: Seen,
    pub pulse: Option<Pulse>,
    pub findings: Vec<Finding>,
}

/// The latest attestation, in the parts that seldom change. Silence keeps what was known before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub cause: Cause,
    pub reason: String,
    pub release: Option<String>,
    pub boot_id: Option<String>,
    pub boot_count: Option<u64>,
    /// Where its last fresh report came from.
    pub reached_at: Option<SocketAddr>,
    pub crashes: u32,
    pub differences: Vec<Pages>,
}

/// The latest attestation, in the parts that change every time.
#[derive(Clone, Copy)]
pub struct Pulse {
    /// The run of the watcher that made it.
    pub run: i64,
    /// When it stops counting, by [`super::clock::uptime_ms`].
    pub expires_ms: i64,
    pub attested: Time,
    pub trusted: Option<Time>,
    pub full_pass: Option<Time>,
    /// Attempts in a row that got no answer.
    pub misses: u32,
    /// How many rechecks had been asked for when it began.
    pub rechecks: i64,
}

/// One attempt at a device, on its way to the database.
pub struct Outcome {
    pub device: i64,
    /// The key that was used.
    pub generation: u32,
    pub seen: Seen,
    /// Pages that nothing should write, and that were written.
    pub written: Vec<Pages>,
    /// Whether the search for pages was cut short.
    pub rough: bool,
    /// Stored together with what they found, so that a crash in between loses no write.
    pub looks: Looks,
    pub began: Time,
    pub expires_ms: i64,
    pub full_pass: Option<Time>,
    pub rechecks: i64,
}

/// Changed memory or a restored write. It stays until someone acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub release: String,
    pub since: Time,
    pub pages: Vec<Pages>,
    /// Whether the pages are given too broadly.
    pub rough: bool,
}

impl Finding {
    /// Adds what another attestation found. Exact pages take the place of rough ones.
    pub fn add(&mut self, pages: &[Pages], rough: bool) {
        match (self.rough, rough) {
            (false, true) => return,
            (true, false) => (self.pages, self.rough) = (Vec::new(), false),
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
