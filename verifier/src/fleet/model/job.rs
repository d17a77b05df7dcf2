//! Something that a device is to do, kept until its watcher has shown what came of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::recovery::{Outcome, Patience};

/// A device's latest job. It has one at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Rises with each job of the device.
    pub number: i64,
    /// What it is to do.
    pub work: Work,
    /// Who wants it.
    pub origin: Origin,
    /// How long to wait for the device.
    pub patience: Patience,
    /// When it was asked for, in milliseconds. No two of a device's jobs have the same.
    pub asked_ms: i64,
    /// When and how it ended. `None` until then.
    pub end: Option<(i64, Outcome)>,
    /// When a watcher last gave the device a job by itself.
    pub last_remedy_ms: Option<i64>,
}

/// A [`crate::recovery::Task`], as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// Reboot.
    Reset,
    /// Heal, and restart these domains in any case.
    Heal(Vec<String>),
    /// Wipe what is erasable.
    Erase,
    /// Move to another release.
    Update {
        /// Its id.
        release: String,
        /// How long the trial must run before it is attested.
        soak: Duration,
    },
}

/// Who has asked for a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// A command.
    Operator,
    /// A watcher's answer to a finding.
    Remedy,
    /// A staged roll-out.
    Rollout,
}

/// What a watcher does by itself about a finding.
#[derive(Clone, Debug)]
pub struct Remedy {
    /// [`Work::Heal`] or [`Work::Reset`].
    pub work: Work,
    /// The least time between two for one device.
    pub rest: Duration,
    /// The least time between any two, so that a wrong reference cannot stop a whole fleet at once.
    pub spacing: Duration,
}

impl Job {
    /// Whether it has yet to end.
    pub fn is_pending(&self) -> bool {
        self.end.is_none()
    }
}

impl Work {
    /// The command that asks for it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Heal(_) => "heal",
            Self::Erase => "erase",
            Self::Update { .. } => "update",
        }
    }
}
