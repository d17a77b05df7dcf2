//! The watchers that share a fleet, and which of them owns each device.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::time::{Now, Time};

/// What a watcher says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WatcherInfo {
    pub host: String,
    pub process: u32,
    /// The URL of the watcher's page.
    pub page: String,
    pub since: Time,
    pub has_webhook: bool,
    /// The options by which the user has allowed the watcher to do without TLS.
    #[serde(default)]
    pub without_tls: Vec<String>,
}

/// A watcher that has a lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatcherState {
    /// The id of this run of the watcher. An attempt counts only while the run that made it lasts.
    pub run: i64,
    pub info: WatcherInfo,
    /// When the watcher took its lease, or took it again after losing it.
    pub joined_ms: i64,
    /// False once the watcher has died or hung. It keeps its devices until another removes it.
    pub is_alive: bool,
    /// False while the watcher may know of findings that it cannot store.
    pub is_vouching: bool,
}

/// The time and the running watchers, which together decide whether an attempt still counts.
#[derive(Clone, Debug)]
pub struct Moment {
    pub now: Now,
    /// The time by the fleet's own clock, [`WatchedTime`](super::WatchedTime).
    pub watched_ms: i64,
    /// The watchers, in the order in which they joined.
    pub watchers: Arc<[WatcherState]>,
}

impl WatcherState {
    pub fn is_recording(&self) -> bool {
        self.is_alive && self.is_vouching
    }
}

impl Moment {
    pub fn watcher(&self, run: i64) -> Option<&WatcherState> {
        self.watchers.iter().find(|watcher| watcher.run == run)
    }

    pub fn alive(&self) -> impl Iterator<Item = &WatcherState> {
        self.watchers.iter().filter(|watcher| watcher.is_alive)
    }

    pub fn is_watched(&self) -> bool {
        self.alive().next().is_some()
    }

    /// Returns the watcher that posts all alerts: the longest-running one with a webhook.
    pub fn poster(&self) -> Option<&WatcherState> {
        self.alive().find(|watcher| watcher.info.has_webhook)
    }

    /// Returns the watcher that attests the device with this number: the one that has claimed it,
    /// or else the one with the highest weight for it. With this rendezvous hashing, a watcher that
    /// comes or goes moves only its own share.
    pub fn owner(&self, device: i64, claimed_by: Option<i64>) -> Option<&WatcherState> {
        let claimant = claimed_by.and_then(|run| self.watcher(run));
        claimant.or_else(|| self.watchers.iter().max_by_key(|watcher| weight(device, watcher.run)))
    }

    pub fn is_owner(&self, run: i64, device: i64, claimed_by: Option<i64>) -> bool {
        self.owner(device, claimed_by).is_some_and(|owner| owner.run == run)
    }
}

/// Hashes a device and a run with SplitMix64. Watchers of all releases must agree on the result, so
/// a library's hash, which may change, will not do.
fn weight(device: i64, run: i64) -> u64 {
    let seed = (device as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(run as u64);
    let mixed = (seed ^ (seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
