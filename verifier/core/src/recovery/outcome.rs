//! The result of an operation.

use hydra_files::Crash;
use serde::{Deserialize, Serialize};

use crate::{Pages, Verdict};

/// What an operation has achieved. The variants are ordered from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// A fresh report shows memory that differs.
    Compromised,
    /// The new release has failed its trial, and the old one runs again.
    RolledBack,
    /// The device refused the operation, or its release does not offer it.
    Refused,
    /// The operation may have been carried out, but no measurement shows that.
    Inconclusive,
    /// No authentic answer came in time.
    Unreachable,
    /// A fresh measurement shows that the operation was carried out.
    #[serde(rename = "done")]
    Done,
}

impl Effect {
    /// Returns the exit code of `hydra-verifier`. The codes mean the same as for `attest`.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Done => 0,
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
            Self::Done => "done",
        })
    }
}

/// How a run of an operation has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The result, for programs to test.
    #[serde(rename = "result")]
    pub effect: Effect,
    /// The result as a sentence for people. Its wording may change.
    pub reason: String,
    /// The pages that were healed, or that differ.
    pub pages: Vec<Pages>,
    /// The boot that the device was last seen in.
    pub boot_id: Option<String>,
    /// The release that the device was running in that boot, in hexadecimal.
    pub release: Option<String>,
    /// The bytes of all datagrams, to and from the device.
    pub bytes: u64,
    /// How long the whole run took.
    pub elapsed_ms: u64,
    /// The device's state before the operation changed it.
    #[serde(default)]
    pub before: Option<Box<PriorState>>,
    /// The domains that healing restarted.
    #[serde(default)]
    pub restarted: Vec<String>,
    /// The clients of the vault whose keys and secrets stay refused until the device reboots.
    #[serde(default)]
    pub needs_reboot: Vec<String>,
    /// The number of the last measurement, if that was made in the boot `boot_id`.
    #[serde(default)]
    pub sequence: Option<u64>,
    /// The crash that ended an update's trial.
    #[serde(default)]
    pub crash: Option<Box<Crash>>,
    /// The domains that never reported healthy in an update's trial.
    #[serde(default)]
    pub unhealthy: Vec<String>,
}

/// What an operation found before it changed the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriorState {
    /// The verdict that `attest` would have given.
    pub verdict: Verdict,
    /// The verdict's cause, as a sentence.
    pub reason: String,
    /// The pages that differed.
    pub differences: Vec<Pages>,
    /// The pages that were written, though nothing should write them.
    pub written: Vec<Pages>,
}

impl PriorState {
    /// Merges in a later measurement of this run. The worse verdict stands, and no page is lost.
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
    /// Creates an outcome with only an effect and a reason.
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
