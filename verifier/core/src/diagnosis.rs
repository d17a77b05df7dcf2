//! Verdicts, and the grounds for them.

use serde::{Deserialize, Serialize};

/// What an attestation shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Fresh, authentic, and equal to the reference.
    Trusted,
    /// Fresh, authentic, and different.
    Compromised,
    /// No authentic answer came in time.
    Unreachable,
    /// Authentic, but it shows neither.
    Inconclusive,
}

impl Verdict {
    /// The command's exit code. Code 2 is for bad arguments or files.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Trusted => 0,
            Self::Compromised => 1,
            Self::Unreachable => 3,
            Self::Inconclusive => 4,
        }
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Trusted => "trusted",
            Self::Compromised => "compromised",
            Self::Unreachable => "unreachable",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// The grounds for a verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// The measurement is the reference's.
    Matches,
    /// The measurement is not the reference's.
    Differs,
    /// The measurement is the reference's, but pages that nothing should write were written.
    Restored,
    /// A write ended the measurement, with this [`hydra_protocol::Status`].
    Interrupted(u8),
    /// Not even a hello was answered.
    Silent {
        /// Why this host could not send, if it could not.
        send_error: Option<String>,
    },
    /// A hello was answered, and the request was not.
    Unfinished,
    /// The device refused, with this [`hydra_protocol::RefusalCause`].
    Refused(u8),
    /// The answer came from this [`hydra_protocol::Platform`], which is not the enrolled one.
    WrongPlatform(u8),
    /// The device booted another release than the reference's, so the two cannot be compared.
    OtherRelease,
    /// It has just booted, and differs only in bytes that its application loads by itself.
    Loading,
    /// It matches, but the search ended before it could tell expected writes from others.
    Unsearched,
    /// It matches, but a voter has put back measured memory that had changed in one copy.
    Outvoted,
    /// It differs only in per-device bytes, which were not given for this release.
    MissingOwnBytes,
}

impl Diagnosis {
    /// The verdict that follows from it.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Matches => Verdict::Trusted,
            Self::Differs => Verdict::Compromised,
            Self::Silent { .. } | Self::Unfinished => Verdict::Unreachable,
            Self::Restored
            | Self::Interrupted(_)
            | Self::Refused(_)
            | Self::WrongPlatform(_)
            | Self::OtherRelease
            | Self::Loading
            | Self::Outvoted
            | Self::MissingOwnBytes
            | Self::Unsearched => Verdict::Inconclusive,
        }
    }
}
