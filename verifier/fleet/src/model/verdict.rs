//! A device's verdict in a fleet, and its cause.

use std::fmt;

use serde::{Deserialize, Serialize};

use hydra_verifier_core::Verdict;

/// A device's verdict in a fleet, the most urgent first. A [`Verdict`] judges one attestation,
/// while this also rests on the device's findings and the fleet's policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FleetVerdict {
    /// The device's memory differs, or it did and nobody has acknowledged that.
    Compromised,
    /// The device answered, but is shown to be neither trusted nor compromised.
    Inconclusive,
    Unreachable,
    /// There is no fresh evidence.
    Stale,
    Revoked,
    /// The device runs an assigned release, unchanged.
    Trusted,
}

/// The grounds for a [`FleetVerdict`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Matches,
    ChangedMemory,
    /// The memory matches, but pages that nothing should write were written.
    RestoredWrite,
    /// The fleet has no reference for the device's release.
    UnknownRelease,
    RetiredRelease,
    /// The release is assigned neither to the device nor to its group.
    UnassignedRelease,
    /// The release has per-device bytes, and the fleet lacks this device's.
    MissingData,
    /// The device is back on per-device bytes that it had been seen to replace.
    ReplacedData,
    /// The device is still loading its self-loaded bytes.
    Loading,
    /// The fleet's copy of the release's reference is damaged.
    DamagedRelease,
    /// The device refused the request, or its measurement was interrupted.
    NotMeasured,
    /// The answer came from another platform than the enrolled one.
    WrongPlatform,
    NoAnswer,
    Revoked,
    /// The last attempt is too old, or is from a watcher that has stopped or cannot record.
    Expired,
    /// The device has not been tried with its present key.
    #[default]
    NotYetAttested,
}

impl Cause {
    pub fn verdict(self) -> FleetVerdict {
        match self {
            Self::Matches => FleetVerdict::Trusted,
            Self::ChangedMemory => FleetVerdict::Compromised,
            Self::RestoredWrite
            | Self::UnknownRelease
            | Self::RetiredRelease
            | Self::UnassignedRelease
            | Self::MissingData
            | Self::ReplacedData
            | Self::Loading
            | Self::DamagedRelease
            | Self::NotMeasured
            | Self::WrongPlatform => FleetVerdict::Inconclusive,
            Self::NoAnswer => FleetVerdict::Unreachable,
            Self::Revoked => FleetVerdict::Revoked,
            Self::Expired | Self::NotYetAttested => FleetVerdict::Stale,
        }
    }
}

impl FleetVerdict {
    pub const ALL: [Self; 6] = [
        Self::Compromised,
        Self::Inconclusive,
        Self::Unreachable,
        Self::Stale,
        Self::Revoked,
        Self::Trusted,
    ];

    pub fn name(self) -> &'static str {
        ["compromised", "inconclusive", "unreachable", "stale", "revoked", "trusted"][self as usize]
    }

    /// Returns the exit code of the nearest verdict of `attest`.
    pub fn exit_code(self) -> u8 {
        Verdict::exit_code(match self {
            Self::Trusted => Verdict::Trusted,
            Self::Compromised => Verdict::Compromised,
            Self::Unreachable => Verdict::Unreachable,
            Self::Inconclusive | Self::Stale | Self::Revoked => Verdict::Inconclusive,
        })
    }
}

impl fmt::Display for FleetVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
