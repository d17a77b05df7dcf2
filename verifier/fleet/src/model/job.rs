//! Jobs. A job is a reset, heal, erase or update that is stored for a watcher to carry out.

use std::time::Duration;

use hydra_protocol::Nonce;
use serde::{Deserialize, Serialize};

use hydra_verifier_core::recovery::{Outcome, Timeouts};

/// A device's latest job. A device has one job at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The job's place among the device's jobs.
    pub number: i64,
    pub work: Work,
    pub origin: Origin,
    #[serde(rename = "patience")]
    pub timeouts: Timeouts,
    /// When the job was queued, by the calendar.
    pub asked_ms: i64,
    /// When the job was queued, by the fleet's own clock.
    #[serde(default)]
    pub asked_watched_ms: i64,
    /// The run of the watcher that owned the device when the job was queued.
    pub asked_of: Option<i64>,
    /// A random name, which the device stores with a trial. A continued update keeps its name.
    pub name: Option<u64>,
    /// What was stored before the first command was sent. `None` until then.
    pub begun: Option<Begun>,
    /// When the job ended, by the calendar, and how. `None` until then.
    pub end: Option<(i64, Outcome)>,
    /// The device's count of rechecks at the job's end. An attempt with this count began later.
    #[serde(default)]
    pub rechecks_at_end: i64,
    /// The findings that were open at the job's end, each by the second in which it was opened.
    pub findings_at_end: Option<Vec<i64>>,
    /// The boot in which the device's latest reset or update ended, in this job or an earlier one.
    #[serde(rename = "last_ordered_boot")]
    pub last_commanded_boot: Option<String>,
    /// When the device was last given an automatic action, by the fleet's own clock.
    #[serde(rename = "last_remedy_watched_ms")]
    pub last_automatic_ms: Option<i64>,
}

/// What lets another watcher take a job up without repeating its effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Begun {
    /// The boot that the first command went to.
    pub boot_id: String,
    /// The session of the job's commands. A device answers a repeat from its stored response.
    pub session: Nonce,
}

/// A [`hydra_verifier_core::recovery::Operation`], as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Reset,
    /// Heals the device, and restarts these domains even if their memory matches.
    Heal(Vec<String>),
    Erase,
    Update {
        release: String,
        /// How long the trial must run before it is attested.
        soak: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Operator,
    /// A watcher, as its automatic action on a finding.
    #[serde(rename = "remedy")]
    Automatic,
    Rollout,
}

/// The automatic action that a watcher takes on a finding (`--on-finding`).
#[derive(Clone, Debug)]
pub struct AutomaticAction {
    /// [`Work::Heal`] or [`Work::Reset`].
    pub work: Work,
    /// The least time between two actions on one device.
    pub rest: Duration,
    /// The least time between any two actions, so that a wrong reference cannot stop a whole fleet.
    pub spacing: Duration,
}

impl Job {
    /// Returns the job's name. Jobs that an earlier release stored are named by their time.
    pub fn attempt(&self) -> u64 {
        self.name.unwrap_or(self.asked_ms as u64)
    }

    pub fn is_pending(&self) -> bool {
        self.end.is_none()
    }
}

impl Work {
    /// Returns the CLI command that asks for this work.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Heal(_) => "heal",
            Self::Erase => "erase",
            Self::Update { .. } => "update",
        }
    }
}
