//! How a task has ended.

use serde::{Deserialize, Serialize};

use crate::Pages;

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
#[non_exhaustive]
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
}

impl Outcome {
    /// One with nothing more to say than this.
    pub fn new(effect: Effect, reason: impl Into<String>) -> Self {
        let (pages, boot_id, release, bytes, elapsed_ms) = Default::default();
        Self { effect, reason: reason.into(), pages, boot_id, release, bytes, elapsed_ms }
    }

    pub(super) fn with_pages(self, pages: Vec<Pages>) -> Self {
        Self { pages, ..self }
    }
}
