//! The watchers that share a fleet, and whose each device is.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::time::{Now, Time};

/// What a watcher says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WatcherInfo {
    /// The name of its host.
    pub host: String,
    /// Its process id there.
    pub process: u32,
    /// Where it serves the page.
    pub page: String,
    /// When it started.
    pub since: Time,
    /// Whether it can post alerts.
    pub has_webhook: bool,
    /// The options by which the user has allowed it to do without TLS.
    #[serde(default)]
    pub without_tls: Vec<String>,
}

/// A watcher that has a lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatcherState {
    /// Names it. Evidence counts only while the run that gathered it goes on.
    pub run: i64,
    /// Who it is.
    pub info: WatcherInfo,
    /// When it took the lease. That changes if it lost it, and took it again.
    pub joined_ms: i64,
    /// False once it has died or hung. It keeps its devices until another watcher removes it.
    pub is_alive: bool,
    /// False while it may know of findings that it cannot store.
    pub is_vouching: bool,
}

/// All that decides whether evidence is fresh.
#[derive(Clone, Debug)]
pub struct Moment {
    /// The time.
    pub now: Now,
    /// The same by the fleet's own clock, [`WatchedTime`](super::WatchedTime).
    pub watched_ms: i64,
    /// The watchers, from the one that joined first on.
    pub watchers: Arc<[WatcherState]>,
}

impl WatcherState {
    /// Whether it runs, and stores what it finds.
    pub fn is_recording(&self) -> bool {
        self.is_alive && self.is_vouching
    }
}

impl Moment {
    /// The watcher with this run.
    pub fn watcher(&self, run: i64) -> Option<&WatcherState> {
        self.watchers.iter().find(|watcher| watcher.run == run)
    }

    /// The watchers that are running.
    pub fn alive(&self) -> impl Iterator<Item = &WatcherState> {
        self.watchers.iter().filter(|watcher| watcher.is_alive)
    }

    /// Whether any is.
    pub fn is_watched(&self) -> bool {
        self.alive().next().is_some()
    }

    /// The one that posts all alerts.
    pub fn poster(&self) -> Option<&WatcherState> {
        self.alive().find(|watcher| watcher.info.has_webhook)
    }

    /// The one that attests the device with this number: the one that has claimed it, or else the
    /// one that draws the highest lot for it.
    ///
    /// This is rendezvous hashing. When a watcher comes or goes, only its own share moves.
    pub fn owner(&self, device: i64, claimed_by: Option<i64>) -> Option<&WatcherState> {
        let claimant = claimed_by.and_then(|run| self.watcher(run));
        claimant.or_else(|| self.watchers.iter().max_by_key(|watcher| lot(device, watcher.run)))
    }

    /// Whether that is the watcher with this run.
    pub fn is_owner(&self, run: i64, device: i64, claimed_by: Option<i64>) -> bool {
        self.owner(device, claimed_by).is_some_and(|owner| owner.run == run)
    }
}

/// SplitMix64's output. Watchers of all releases must agree on it, so no library's hash will do.
fn lot(device: i64, run: i64) -> u64 {
    let seed = (device as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(run as u64);
    let mixed = (seed ^ (seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
