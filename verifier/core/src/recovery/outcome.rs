//! How a task has ended.

use hydra_files::Crash;
use serde::{Deserialize, Serialize};

use crate::{Pages, Verdict};

/// What became of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// A fresh report shows memory that differs.
    Compromised,
    /// The new release has failed its trial, and the old one runs again.
    RolledBack,
    /// The device would not do it, or its release does not offer it.
    Refused,
    /// It may have been done, but nothing shows that.
    Inconclusive,
    /// No authentic answer came in time.
    Unreachable,
    /// A fresh measurement shows that it was done.
    #[serde(rename = "done")]
    Shown,
}

impl Effect {
    /// The command's exit code. They mean what `attest`'s do.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Shown => 0,
            Self::Compromised => 1,
            Self::Unreachable => 3,
            Self::RolledBack | Self::Refused | Self::Inconclusive => 4,
        }
    }
}

impl std::fmt::Display for Effect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Compromised => "compromised",
            Self::RolledBack => "rolled back",
            Self::Refused => "refused",
            Self::Inconclusive => "inconclusive",
            Self::Unreachable => "unreachable",
            Self::Shown => "done",
        })
    }
}

/// How a task has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// In a word.
    #[serde(rename = "result")]
    pub effect: Effect,
    /// In a sentence.
    pub reason: String,
    /// The pages that were healed, or that differ.
    pub pages: Vec<Pages>,
    /// The boot that the device was last seen in.
    pub boot_id: Option<String>,
    /// The release that it was running then.
    pub release: Option<String>,
    /// The bytes of all datagrams, to and from the device.
    pub bytes: u64,
    /// How long it took.
    pub elapsed_ms: u64,
    /// What the device's state was before the task changed it.
    #[serde(default)]
    pub before: Option<Box<Before>>,
    /// The domains that healing restarted.
    #[serde(default)]
    pub restarted: Vec<String>,
    /// The clients of the vault whose keys and secrets stay refused until the device reboots.
    #[serde(default)]
    pub needs_reboot: Vec<String>,
    /// The sequence number of the last measurement, if that was in the boot `boot_id`.
    #[serde(default)]
    pub sequence: Option<u64>,
    /// The crash that ended an update's trial.
    #[serde(default)]
    pub crash: Option<Box<Crash>>,
    /// The domains that never reported healthy in an update's trial.
    #[serde(default)]
    pub unhealthy: Vec<String>,
}

/// What a task found before it changed the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Before {
    /// What `attest` would have said.
    pub verdict: Verdict,
    /// The same in a sentence.
    pub reason: String,
    /// The pages that differed.
    pub differences: Vec<Pages>,
    /// The pages that were written, though nothing should write them.
    pub written: Vec<Pages>,
}

impl Before {
    /// Takes in a later measurement of the same task. The worse verdict stands, and no page is dropped.
    pub(super) fn add(&mut self, later: Self) {
        if self.verdict == Verdict::Trusted || later.verdict == Verdict::Compromised {
            self.verdict = later.verdict;
            self.reason = later.reason;
        }
        for (known, mut new) in
            [(&mut self.differences, later.differences), (&mut self.written, later.written)]
        {
            new.retain(|pages| !known.contains(pages));
            known.append(&mut new);
        }
    }
}

impl Outcome {
    /// One with nothing more to say than this.
    pub fn new(effect: Effect, reason: impl Into<String>) -> Self {
        Self {
            effect,
            reason: reason.into(),
            pages: Vec::new(),
            boot_id: None,
            release: None,
            bytes: 0,
            elapsed_ms: 0,
            before: None,
            restarted: Vec::new(),
            needs_reboot: Vec::new(),
            sequence: None,
            crash: None,
            unhealthy: Vec::new(),
        }
    }

    pub(super) fn with_pages(self, pages: Vec<Pages>) -> Self {
        Self { pages, ..self }
    }
}
