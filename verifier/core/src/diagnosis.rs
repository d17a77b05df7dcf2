//! The four verdicts, and the causes that lead to each.

use serde::{Deserialize, Serialize};

/// The overall result of an attestation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The report is fresh and authentic, and its measurement equals the reference's.
    Trusted,
    /// The report is fresh and authentic, and shows changed memory or a hijacked domain.
    Compromised,
    /// No authentic answer came in time.
    Unreachable,
    /// The answer is authentic, but shows the device neither trusted nor compromised.
    Inconclusive,
}

impl Verdict {
    /// Returns the exit code of `hydra-verifier`. Code 2 is kept for bad arguments or files.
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

/// The cause of one verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// The measurement equals the reference's.
    Matches,
    /// The measurement differs from the reference's.
    Differs,
    /// A domain's thread, code pointers or data have been as its program or its rules do not allow.
    Anomalous,
    /// The measurement matches, but pages that nothing should write were written and put back.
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
    /// The device has just booted, and differs only in bytes that it may still be loading.
    Loading,
    /// The measurement matches, but the device fell silent during the search for written pages.
    Unsearched,
    /// The measurement matches, but a voter has repaired measured memory in one of its copies.
    Outvoted,
    /// Memory differs only in per-device bytes, which the verifier lacks for this release.
    MissingPerDeviceBytes,
}

impl Diagnosis {
    /// Returns the verdict that follows from this cause.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Matches => Verdict::Trusted,
            Self::Differs | Self::Anomalous => Verdict::Compromised,
            Self::Silent { .. } | Self::Unfinished => Verdict::Unreachable,
            Self::Restored
            | Self::Interrupted(_)
            | Self::Refused(_)
            | Self::WrongPlatform(_)
            | Self::OtherRelease
            | Self::Loading
            | Self::Outvoted
            | Self::MissingPerDeviceBytes
            | Self::Unsearched => Verdict::Inconclusive,
        }
    }
}
