//! A staged roll-out: a group on its way to a release, through canaries and waves.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::policy::ReleaseName;
use super::time::Time;
use hydra_verifier_core::recovery::Timeouts;

/// A group's latest staged roll-out. All of it is stored, so any watcher can take the next step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedRollout {
    /// The group.
    pub group: String,
    /// The release's id.
    pub release: String,
    /// How it proceeds.
    pub plan: RolloutPlan,
    /// Whether it does.
    pub state: RolloutState,
    /// What it is doing, or why it has stopped.
    pub reason: String,
    /// When it was started.
    pub started: Time,
    /// Whether the group could run the release before that.
    pub was_assigned: bool,
    /// The present wave.
    pub wave: Wave,
    /// The devices whose updates are under way, each with its job's number.
    pub busy: BTreeMap<i64, i64>,
    /// The busy devices that have fallen silent during their updates.
    #[serde(default)]
    pub interrupted: BTreeMap<i64, Interruption>,
    /// How many it has updated.
    pub updated: usize,
    /// Those that it has failed on, and leaves alone.
    pub failed: BTreeMap<i64, FailedDevice>,
}

/// How a roll-out proceeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutPlan {
    /// How many devices go first. One failure among them halts it.
    pub canaries: usize,
    /// How many are in each later wave.
    pub wave: usize,
    /// How many updates may be under way at once.
    pub at_once: usize,
    /// It halts once more than this many in a hundred of a wave have failed.
    pub most_failures_percent: usize,
    /// How long a wave must stay healthy before the next.
    pub wait: Duration,
    /// How long each trial must run before it is attested.
    pub soak: Duration,
    /// How long to wait for each device.
    #[serde(rename = "patience")]
    pub timeouts: Timeouts,
}

/// Whether a roll-out proceeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RolloutState {
    /// It does.
    Running,
    /// An operator has stopped it for now.
    Paused,
    /// Failures have.
    Halted,
    /// An operator has ended it.
    Aborted,
    /// Every device has been tried.
    Done,
}

/// One wave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wave {
    /// The canaries are wave zero.
    pub number: usize,
    /// How many of its updates have been started.
    pub started: usize,
    /// How many of them have failed.
    pub failures: usize,
    /// The devices that it has updated, each with the fleet's own time at which its wait began.
    pub updated: BTreeMap<i64, i64>,
    /// The boot that each of those devices is in.
    #[serde(default)]
    pub boots: BTreeMap<i64, LatestBoot>,
    /// Whether the wait is over, and those devices have been asked for fresh evidence.
    #[serde(default)]
    pub is_rechecked: bool,
}

/// The boot that an updated device was last seen in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatestBoot {
    /// Its id.
    pub id: Option<String>,
    /// How often the device has rebooted since its update.
    pub reboots: u32,
}

/// An update that ended because its device fell silent. The roll-out continues it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interruption {
    /// The name of the first job for this update.
    pub attempt: u64,
    /// How often the update has been interrupted.
    pub times: u32,
    /// The fleet's own time at which the present silence was noted. `None` once the update goes on.
    pub silent_since_ms: Option<i64>,
}

/// A device that a roll-out has failed on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedDevice {
    /// Its id.
    pub id: String,
    /// Why.
    pub reason: String,
}

/// A staged roll-out in the user's terms.
#[derive(Serialize)]
#[expect(missing_docs, reason = "docs/guides/updates.md describes each field")]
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
    /// Whether it has ended for good.
    pub fn is_over(&self) -> bool {
        matches!(self.state, RolloutState::Aborted | RolloutState::Done)
    }
}

impl StagedStatus {
    /// Its counts, for people.
    pub fn counts(&self) -> String {
        format!(
            "{} updated, {} updating, {} failed",
            self.updated,
            self.updating,
            self.failed.len()
        )
    }
}
