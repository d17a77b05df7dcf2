//! From what is stored to a verdict. Every reader works it out afresh, and none is stored.

use serde::{Deserialize, Serialize};

use super::evidence::Record;
use super::policy::Policy;

/// A device's verdict in a fleet, from the most pressing down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Compromised,
    Inconclusive,
    Unreachable,
    Stale,
    Revoked,
    Trusted,
}

/// The grounds for a verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Matches,
    ChangedMemory,
    RestoredWrite,
    UnknownRelease,
    RetiredRelease,
    UnassignedRelease,
    MissingData,
    /// The device refused, or the attestation did not come to an end.
    NotMeasured,
    WrongPlatform,
    NoAnswer,
    Revoked,
    Expired,
    #[default]
    NotYetAttested,
}

impl Cause {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Matches => Verdict::Trusted,
            Self::ChangedMemory => Verdict::Compromised,
            Self::RestoredWrite
            | Self::UnknownRelease
            | Self::RetiredRelease
            | Self::UnassignedRelease
            | Self::MissingData
            | Self::NotMeasured
            | Self::WrongPlatform => Verdict::Inconclusive,
            Self::NoAnswer => Verdict::Unreachable,
            Self::Revoked => Verdict::Revoked,
            Self::Expired | Self::NotYetAttested => Verdict::Stale,
        }
    }
}

impl Verdict {
    /// The exit code of the nearest verdict of `attest`.
    pub fn exit_code(self) -> u8 {
        use hydra_verifier::Verdict as Single;
        Single::exit_code(match self {
            Self::Trusted => Single::Trusted,
            Self::Compromised => Single::Compromised,
            Self::Unreachable => Single::Unreachable,
            Self::Inconclusive | Self::Stale | Self::Revoked => Single::Inconclusive,
        })
    }
}

/// How old a device's latest attestation is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Fresh,
    Expired,
    /// No watcher is running, or the one that is did not make it.
    Orphaned,
}

/// A device's cause, and a sentence about it.
pub fn standing(record: &Record, policy: &Policy, age: Age) -> (Cause, String) {
    let latest = latest(record, policy, age);
    let is_open = |cause: &Cause| record.findings.iter().any(|finding| finding.cause == *cause);
    match [Cause::ChangedMemory, Cause::RestoredWrite].into_iter().find(is_open) {
        Some(open) if open == latest.0 => latest,
        Some(open @ Cause::ChangedMemory) => {
            (open, format!("changed memory is not yet acknowledged; now {}", latest.1))
        }
        Some(open) if !matches!(latest.0, Cause::ChangedMemory | Cause::Revoked) => {
            (open, format!("a restored write is not yet acknowledged; now {}", latest.1))
        }
        _ => latest,
    }
}

/// The same, leaving open findings aside.
fn latest(record: &Record, policy: &Policy, age: Age) -> (Cause, String) {
    let seen = &record.seen;
    let id = seen.release.as_deref().unwrap_or_default();
    let release = policy.named(id);
    let cause = match (seen.cause, age) {
        _ if record.revoked => Cause::Revoked,
        (cause @ (Cause::ChangedMemory | Cause::NotYetAttested), _) | (cause, Age::Fresh) => cause,
        _ => Cause::Expired,
    };
    let objection = (cause == Cause::Matches).then(|| policy.objection(record, id)).flatten();
    let cause = objection.unwrap_or(cause);
    let reason = match cause {
        Cause::Matches => format!("its memory matches release {release}"),
        Cause::ChangedMemory => format!("its memory differs from release {release}"),
        Cause::UnknownRelease => {
            format!("it runs release {id}, which the fleet had not been given")
        }
        Cause::RetiredRelease => format!("it runs release {release}, which is retired"),
        Cause::UnassignedRelease => {
            format!("it runs release {release}, which is not assigned to it")
        }
        Cause::Revoked => "its key is revoked".into(),
        Cause::NotYetAttested => "it has not been attested with this key yet".into(),
        Cause::Expired if age == Age::Expired => "its last verdict has expired".into(),
        Cause::Expired => "its last verdict is from a watcher that has stopped".into(),
        _ => seen.reason.clone(),
    };
    (cause, reason)
}
