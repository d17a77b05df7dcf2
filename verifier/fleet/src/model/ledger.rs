//! The changes that a restore must not undo.
//!
//! The database lists them in its ledger, and a file outside the database mirrors that list. An
//! entry that a backup lacks was made after the backup, so a restore makes its change again.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::alert::AlertState;
use super::device::OpenFinding;
use super::job::Job;
use super::staged::StagedRollout;
use super::time::Time;
use hydra_verifier_core::WriteCursor;

/// One entry of the ledger.
#[derive(Clone, Debug)]
pub struct LedgerEntry {
    /// It is random, so that two databases that have parted never give the same id to two changes.
    pub id: String,
    /// What was changed.
    pub change: Change,
}

impl LedgerEntry {
    /// An entry with a new id.
    pub fn new(change: Change) -> Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).ok().context("the host gave no randomness for an id")?;
        Ok(Self { id: hex::encode(random), change })
    }
}

/// A change. Devices go by their ids, because a restored database may reuse a number.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Change {
    /// Nothing. It gives a fleet's first backups a place in the ledger.
    Start,
    /// A restore could not tell what had been changed before this point.
    Gap,
    /// The key with this digest was revoked or replaced.
    KeySpent([u8; 32]),
    /// The device was removed.
    DeviceRemoved { device: String },
    /// A secret was removed, erased or given another value.
    SecretWithdrawn { device: String, pd: String, name: String },
    /// The vault with this fingerprint was enrolled for the device, in place of any other.
    VaultEnrolled { device: String, vault: String },
    /// A part of the device's own bytes was given a later value.
    BytesReplaced { device: String, release: String, part: String, bytes: Vec<u8> },
    /// A finding was opened or widened. These are all that are open.
    Found { device: String, findings: Vec<OpenFinding> },
    /// An operator cleared the device's findings, which covered the writes up to `cursor`.
    Acknowledged { device: String, cursor: Option<WriteCursor> },
    /// A job was begun or has ended.
    Job { device: String, job: Box<Job> },
    /// A roll-out was paused, halted, aborted or completed.
    RolloutStopped(Box<StagedRollout>),
    /// A release was retired or removed at this time. With `None`, it is in use again.
    Retirement { release: String, since: Option<Time> },
    /// A release was removed, so that adding it again starts afresh. It follows a retirement.
    ReleaseForgotten { release: String },
    /// An assignment was taken back, or was made again after that.
    Assignment { release: String, assignee: NamedAssignee, is_withdrawn: bool },
    /// The alert with this id is no longer waiting.
    AlertEnded { alert: String, state: AlertState },
}

/// Whom a release is assigned to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NamedAssignee {
    /// The device with this id.
    Device(String),
    /// The group with this name.
    Group(String),
}
