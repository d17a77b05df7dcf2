//! The fleet as the user sees it, which is also the JSON of the CLI, the API and the webhook.
//! `docs/reference/api.md` describes each field.

use std::collections::BTreeMap;
use std::sync::Arc;

use hydra_files::Unmeasured;
use serde::Serialize;

use super::device::OpenFinding;
use super::key_storage::KeyStorage;
use super::policy::{Release, ReleaseName};
use super::rollout::StagedStatus;
use super::time::Time;
use super::verdict::{Cause, FleetVerdict};
use hydra_verifier_core::replicas::HardwareFaults;
use hydra_verifier_core::text::or_dash;
use hydra_verifier_core::{Assumptions, Pages};

/// A device and its verdict, at one instant.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceStatus {
    pub id: String,
    pub group: String,
    pub verdict: FleetVerdict,
    pub cause: Cause,
    pub reason: String,
    pub release: Option<ReleaseName>,
    pub target: Option<ReleaseName>,
    pub platform: String,
    pub address: Option<String>,
    pub generation: u32,
    pub revoked: bool,
    pub last_attempt: Option<Time>,
    pub last_trusted: Option<Time>,
    pub last_full_pass: Option<Time>,
    pub expires_in_ms: Option<i64>,
    pub boot_count: Option<u64>,
    pub crashes: u32,
    pub hardware_faults: Option<Box<HardwareFaults>>,
    pub differences: Vec<Pages>,
    pub findings: Vec<OpenFinding>,
    pub not_measured: Arc<[Unmeasured]>,
    pub unmeasured_code: Vec<Unmeasured>,
    pub assumptions: Option<Arc<Assumptions>>,
}

impl DeviceStatus {
    /// Returns each symbol in the pages that differ or have a finding, once.
    pub fn changed_symbols(&self) -> Vec<&str> {
        let pages = self.findings.iter().flat_map(|f| &f.pages).chain(&self.differences);
        let mut symbols: Vec<_> = pages.flat_map(|run| &run.symbols).map(String::as_str).collect();
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    /// Returns whether the device has a target, and is not yet trusted on it.
    pub fn is_straggler(&self) -> bool {
        let is_done = self.verdict == FleetVerdict::Trusted && self.release == self.target;
        self.target.is_some() && !self.revoked && !is_done
    }

    /// Returns what the verdict takes on trust, as labelled lines. An unknown release has none.
    pub fn assumed(&self) -> Vec<(&'static str, String)> {
        self.assumptions.iter().flat_map(|all| all.summary(&self.not_measured)).collect()
    }

    /// Returns the labels and values that the CLI and the page show for a device.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let revoked = if self.revoked { ", revoked" } else { "" };
        let mut facts = vec![
            ("Group", self.group.clone()),
            ("Platform", self.platform.clone()),
            ("Address", or_dash(&self.address)),
            ("Key", format!("generation {}{revoked}", self.generation)),
            ("Release", or_dash(&self.release)),
            ("Target", or_dash(&self.target)),
            ("Boot", or_dash(&self.boot_count)),
            ("Crashes", self.crashes.to_string()),
            ("Last attempt", or_dash(&self.last_attempt)),
            ("Last trusted", or_dash(&self.last_trusted)),
            ("Last full pass", or_dash(&self.last_full_pass)),
        ];
        facts.extend(
            self.hardware_faults.as_ref().map(|faults| ("Hardware", faults.lines().join("; "))),
        );
        facts
    }
}

/// How many of a group's devices are trusted on the release that they were assigned last.
#[derive(Serialize)]
pub struct Rollout {
    pub group: String,
    pub release: ReleaseName,
    pub devices: usize,
    pub done: usize,
}

/// A watcher, and its share of the devices.
#[derive(Serialize)]
pub struct WatcherStatus {
    pub host: String,
    pub process: u32,
    pub page: String,
    pub since: Time,
    pub state: WatcherCondition,
    pub devices: usize,
    pub posts_alerts: bool,
    pub without_tls: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WatcherCondition {
    Recording,
    /// The watcher cannot store what it finds.
    Behind,
    /// The watcher has died or hung, and the others have yet to take over.
    Gone,
}

/// The whole fleet, at one instant.
#[derive(Serialize)]
pub struct FleetStatus {
    pub time: Time,
    pub watching: bool,
    /// Whether a watcher is running, and all that are can store what they find.
    pub recording: bool,
    pub watchers: Vec<WatcherStatus>,
    /// The counts, like `rollouts`, cover the whole fleet whatever the filter.
    pub counts: BTreeMap<FleetVerdict, usize>,
    pub rollouts: Vec<Rollout>,
    pub staged_rollouts: Vec<StagedStatus>,
    pub alerts_waiting: i64,
    pub key_storage: KeyStorage,
    pub with_findings: usize,
    /// How many devices have had a hardware fault since they booted.
    pub with_hardware_faults: usize,
    pub with_stopped_domains: usize,
    #[serde(skip)]
    pub open_findings: usize,
    /// The numbers of the matching devices that have findings, newest finding first.
    #[serde(skip)]
    pub newest_findings: Vec<i64>,
    /// No trusted device expires within this time.
    #[serde(skip)]
    pub trust_lasts_ms: Option<i64>,
    /// How many devices the filter admits. `devices` may be one page of them.
    pub matching: usize,
    pub devices: Vec<DeviceStatus>,
}

/// A release, and who runs it.
#[derive(Serialize)]
pub struct ReleaseStatus {
    #[serde(flatten)]
    pub release: Release,
    /// The groups, and below them the single devices, that the release is assigned to.
    pub groups: Vec<String>,
    pub devices: Vec<String>,
    /// How many devices were last seen running the release.
    pub running: i64,
}
