//! The changes that a restore must not undo.
//!
//! The database lists them in its ledger, and a file outside the database mirrors that list. An
//! entry that a backup lacks was made after the backup, so a restore makes its change again.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::alert::AlertState;
use super::device::OpenFinding;
use super::job::Job;
use super::rollout::StagedRollout;
use super::time::Time;
use hydra_verifier_core::WriteCursor;

#[derive(Clone, Debug)]
pub struct LedgerEntry {
    /// A random id, so that two databases that have diverged never give one id to two changes.
    pub id: String,
    pub change: Change,
}

impl LedgerEntry {
    pub fn new(change: Change) -> Result<Self> {
        Ok(Self { id: random_id()?, change })
    }
}

pub fn random_id() -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).ok().context("the host gave no randomness for an id")?;
    Ok(hex::encode(random))
}

/// A change in the ledger. Devices go by their ids, because a restored database may reuse a number.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// No change. This first entry gives a fleet's earliest backups a place in the ledger.
    Start,
    /// A restore could not tell what had been changed before this point.
    Gap,
    /// The key with this digest was revoked or replaced.
    KeySpent([u8; 32]),
    /// The device was removed from the fleet, with its history.
    DeviceRemoved { device: String },
    /// A secret was removed, erased or given another value.
    SecretWithdrawn { device: String, pd: String, name: String },
    /// The vault with this fingerprint was enrolled for the device, in place of any other.
    VaultEnrolled { device: String, vault: String },
    /// One of the device's per-device byte ranges was given a later value.
    BytesReplaced { device: String, release: String, part: String, bytes: Vec<u8> },
    /// A finding was opened or widened. `findings` has all that are open.
    Found { device: String, findings: Vec<OpenFinding> },
    /// An operator cleared the device's findings, which covered the writes up to `cursor`.
    Acknowledged { device: String, cursor: Option<WriteCursor> },
    /// A job was begun or has ended.
    Job { device: String, job: Box<Job> },
    /// A roll-out was paused, halted, aborted or completed.
    RolloutStopped(Box<StagedRollout>),
    /// A release was retired or removed at this time. With `None`, it is in use again.
    Retirement { release: String, since: Option<Time> },
    /// A release was removed, so that adding it again starts afresh. A retirement precedes this.
    ReleaseForgotten { release: String },
    /// An assignment was taken back, or was made again after that.
    Assignment { release: String, assignee: NamedAssignee, is_withdrawn: bool },
    /// The alert with this id is no longer waiting.
    AlertEnded { alert: String, state: AlertState },
}

/// An [`Assignee`](super::Assignee) with the device's id in place of its number.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NamedAssignee {
    Device(String),
    Group(String),
}
