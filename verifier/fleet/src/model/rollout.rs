//! The stored state of a staged roll-out, which updates a group through canaries and waves.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::policy::ReleaseName;
use super::time::Time;
use hydra_verifier_core::recovery::Timeouts;

/// A group's latest staged roll-out. All of it is stored, so any watcher can take the next step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedRollout {
    pub group: String,
    pub release: String,
    pub plan: RolloutPlan,
    pub state: RolloutState,
    /// What the roll-out is doing, or why it has stopped.
    pub reason: String,
    pub started: Time,
    /// Whether the group could run the release before the roll-out started.
    pub was_assigned: bool,
    pub wave: Wave,
    /// The numbers of the devices whose updates are under way, each with its job's number.
    pub busy: BTreeMap<i64, i64>,
    /// The busy devices that have fallen silent during their updates.
    #[serde(default)]
    pub interrupted: BTreeMap<i64, Interruption>,
    /// How many devices have been updated, in all waves.
    pub updated: usize,
    /// The devices that have failed. The roll-out does not try them again unless told to.
    pub failed: BTreeMap<i64, FailedDevice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutPlan {
    /// How many devices go first. One failure among them halts the roll-out.
    pub canaries: usize,
    /// How many devices are in each later wave.
    pub wave: usize,
    /// How many updates may be under way at once.
    pub at_once: usize,
    /// The roll-out halts once more than this share of a wave has failed.
    pub most_failures_percent: usize,
    /// How long a wave must stay healthy before the next.
    pub wait: Duration,
    /// How long each trial must run before it is attested.
    pub soak: Duration,
    #[serde(rename = "patience")]
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RolloutState {
    Running,
    /// An operator or a restore has stopped the roll-out for now.
    Paused,
    /// Failures, or a change of the group's target, have stopped the roll-out.
    Halted,
    Aborted,
    /// Every device has been tried.
    Done,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wave {
    /// The canaries are wave zero.
    pub number: usize,
    pub started: usize,
    pub failures: usize,
    /// The updated devices, each with the start of its wait by the fleet's own clock.
    pub updated: BTreeMap<i64, i64>,
    #[serde(default)]
    pub boots: BTreeMap<i64, LatestBoot>,
    /// Whether the wait is over, and the updated devices have been asked for a recheck.
    #[serde(default)]
    pub is_rechecked: bool,
}

/// The boot that an updated device was last seen in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatestBoot {
    pub id: Option<String>,
    /// How often the device has rebooted since its update.
    pub reboots: u32,
}

/// An update whose job ended because the device fell silent. The roll-out continues it later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interruption {
    /// The name of the first job for this update.
    pub attempt: u64,
    pub times: u32,
    /// The fleet's own time at which the present silence was noted. `None` once the update goes on.
    pub silent_since_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedDevice {
    pub id: String,
    pub reason: String,
}

/// A roll-out as the user sees it. `docs/guides/updates.md` describes each field.
#[derive(Serialize)]
pub struct StagedStatus {
    pub group: String,
    pub release: ReleaseName,
    pub state: RolloutState,
    pub reason: String,
    pub started: Time,
    pub wave: usize,
    pub updating: usize,
    pub updated: usize,
    pub failed: Vec<FailedDevice>,
}

impl StagedRollout {
    pub fn is_over(&self) -> bool {
        matches!(self.state, RolloutState::Aborted | RolloutState::Done)
    }
}

impl StagedStatus {
    pub fn counts(&self) -> String {
        let Self { updated, updating, failed, .. } = self;
        format!("{updated} updated, {updating} updating, {} failed", failed.len())
    }
}
