//! Something that a device is to do, kept until its watcher has shown what came of it.

use std::time::Duration;

use hydra_protocol::Nonce;
use serde::{Deserialize, Serialize};

use hydra_verifier_core::recovery::{Outcome, Timeouts};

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
    #[serde(rename = "patience")]
    pub timeouts: Timeouts,
    /// When it was asked for, by the calendar.
    pub asked_ms: i64,
    /// The same by the fleet's own clock.
    #[serde(default)]
    pub asked_watched_ms: i64,
    /// The run of the watcher that had the device then.
    pub asked_of: Option<i64>,
    /// A random name, which the device stores with a trial. An update that is continued keeps its name.
    pub name: Option<u64>,
    /// What was stored before the first order was sent. `None` until then.
    pub begun: Option<Begun>,
    /// When it ended, by the calendar, and how. `None` until then.
    pub end: Option<(i64, Outcome)>,
    /// The device's count of rechecks once the job had ended. Attempts that carry it began later.
    #[serde(default)]
    pub rechecks_at_end: i64,
    /// The findings that were open when it ended, each by the second in which it was opened.
    pub findings_at_end: Option<Vec<i64>>,
    /// The boot that the device's latest reset or update ended in, be that this job or an earlier one.
    pub last_ordered_boot: Option<String>,
    /// When a watcher last gave the device a job by itself, by the fleet's own clock.
    pub last_remedy_watched_ms: Option<i64>,
}

/// What lets another watcher take a job up without repeating its effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Begun {
    /// The boot that the first order went to.
    pub boot_id: String,
    /// The session of the job's orders. A device answers a repeated order from its stored receipt.
    pub session: Nonce,
}

/// A [`hydra_verifier_core::recovery::Operation`], as it is stored.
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
    /// Its name. An earlier release named each job by its time.
    pub fn attempt(&self) -> u64 {
        self.name.unwrap_or(self.asked_ms as u64)
    }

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
