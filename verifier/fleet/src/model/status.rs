//! A fleet in the user's terms. This is the JSON of the commands, the API and the webhook.
#![expect(missing_docs, reason = "docs/reference/api.md describes each field")]

use std::collections::BTreeMap;
use std::sync::Arc;

use hydra_files::Unmeasured;
use serde::Serialize;

use super::device::OpenFinding;
use super::key_storage::KeyStorage;
use super::policy::{Release, ReleaseName};
use super::staged::StagedStatus;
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
    /// Each symbol in the pages that differ or have a finding, once.
    pub fn changed_symbols(&self) -> Vec<&str> {
        let pages = self.findings.iter().flat_map(|f| &f.pages).chain(&self.differences);
        let mut symbols: Vec<_> = pages.flat_map(|run| &run.symbols).map(String::as_str).collect();
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    /// Whether it has a target, and has yet to be trusted on it.
    pub fn is_straggler(&self) -> bool {
        let is_done = self.verdict == FleetVerdict::Trusted && self.release == self.target;
        self.target.is_some() && !self.revoked && !is_done
    }

    /// What its verdict takes on trust, in a few labelled lines. There are none for an unknown release.
    pub fn assumed(&self) -> Vec<(&'static str, String)> {
        self.assumptions.iter().flat_map(|all| all.summary(&self.not_measured)).collect()
    }

    /// Labels and values, for people.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = vec![
            ("Group", self.group.clone()),
            ("Platform", self.platform.clone()),
            ("Address", or_dash(&self.address)),
            (
                "Key",
                format!(
                    "generation {}{}",
                    self.generation,
                    if self.revoked { ", revoked" } else { "" }
                ),
            ),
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

/// How a watcher is doing.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WatcherCondition {
    /// It stores what it finds.
    Recording,
    /// It cannot.
    Behind,
    /// It has died or hung, and the others have yet to take over.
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
    /// These and `rollouts` count the whole fleet, whatever the filter.
    pub counts: BTreeMap<FleetVerdict, usize>,
    pub rollouts: Vec<Rollout>,
    pub staged_rollouts: Vec<StagedStatus>,
    pub alerts_waiting: i64,
    pub key_storage: KeyStorage,
    /// How many devices have an open finding.
    pub with_findings: usize,
    /// How many have had a hardware fault since they booted.
    pub with_hardware_faults: usize,
    /// How many of those have a domain that is stopped.
    pub with_stopped_domains: usize,
    /// How many findings are open.
    #[serde(skip)]
    pub open_findings: usize,
    /// The numbers of the devices with findings that the filter admits, from the newest finding back.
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
    /// What it is assigned to.
    pub groups: Vec<String>,
    pub devices: Vec<String>,
    /// How many devices were last seen running it.
    pub running: i64,
}
