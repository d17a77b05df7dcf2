//! A device's verdict in a fleet, and its cause.

use std::fmt;

use serde::{Deserialize, Serialize};

use hydra_verifier_core::Verdict;

/// A device's verdict in a fleet, from the most pressing down.
///
/// It rests on the device's history and the fleet's policy, where a [`Verdict`] is one attestation's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FleetVerdict {
    /// Its memory differs, or did and nobody has acknowledged that.
    Compromised,
    /// It answered, but that shows neither.
    Inconclusive,
    /// It did not answer.
    Unreachable,
    /// There is no fresh evidence.
    Stale,
    /// It has no key.
    Revoked,
    /// It runs a release that it may run, unchanged.
    Trusted,
}

/// The grounds for a [`FleetVerdict`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Its memory is its release's.
    Matches,
    /// Its memory differs from its release's.
    ChangedMemory,
    /// It matches, but pages that nothing should write were written.
    RestoredWrite,
    /// The fleet has no reference for its release.
    UnknownRelease,
    /// Its release is retired.
    RetiredRelease,
    /// Its release is assigned neither to it nor to its group.
    UnassignedRelease,
    /// Its release has per-device bytes, and the fleet lacks this device's.
    MissingData,
    /// It is back on own bytes that it had been seen to replace.
    ReplacedData,
    /// It is still loading its own bytes.
    Loading,
    /// The fleet's copy of its release's reference is damaged.
    DamagedRelease,
    /// It refused, or the attestation did not come to an end.
    NotMeasured,
    /// The answer came from another platform than the enrolled one.
    WrongPlatform,
    /// No authentic answer came in time.
    NoAnswer,
    /// Its key is revoked.
    Revoked,
    /// Its evidence is too old, or is from a watcher that has stopped or cannot record.
    Expired,
    /// It has not been tried with its present key.
    #[default]
    NotYetAttested,
}

impl Cause {
    /// The verdict that it leads to.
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
    /// In order.
    pub const ALL: [Self; 6] = [
        Self::Compromised,
        Self::Inconclusive,
        Self::Unreachable,
        Self::Stale,
        Self::Revoked,
        Self::Trusted,
    ];

    /// As commands and JSON spell it.
    pub fn name(self) -> &'static str {
        ["compromised", "inconclusive", "unreachable", "stale", "revoked", "trusted"][self as usize]
    }

    /// The exit code of the nearest verdict of `attest`.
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
