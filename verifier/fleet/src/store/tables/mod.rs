//! The fleet's data as rows. Devices go by their numbers, and releases by their ids.

mod alerts;
pub mod copy;
mod devices;
mod history;
mod jobs;
mod keys;
mod ledger;
mod policy;
mod references;
mod secrets;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use anyhow::Result;

pub use history::Surplus;
pub use keys::KeyUse;

use super::sql::{Json, Sql, malformed, values};
use super::{Keyring, Mark};
use crate::model::{Attempt, KeySource, KeyStorage, WatchedTime};

/// One consistent view of the database. Its changes all happen on [`commit`](Self::commit), or none do.
pub struct Tables<'a> {
    sql: Box<dyn Sql + 'a>,
    keyring: &'a Keyring,
    /// As the transaction found it, but for the keys' cipher.
    pub header: Header,
    /// Where the transaction stands among the changes.
    pub mark: Mark,
    /// The fleet's own time when the transaction began. New events and alerts are stamped with it.
    pub watched_ms: i64,
    /// Every attestation changes its device's last attempt, so those are written together.
    attempts: RefCell<BTreeMap<i64, Attempt>>,
    has_new_entries: Cell<bool>,
    is_replaying: Cell<bool>,
}

/// What is stored once for the whole fleet.
pub struct Header {
    /// Rises with every command.
    pub revision: i64,
    /// The fleet's own clock.
    pub clock: WatchedTime,
    /// Whether the first release posted this fleet's alerts.
    pub had_first_webhook: bool,
    /// Whether the database's files may still have keys as they were before it last encrypted them.
    pub has_residue: bool,
    /// Where the key file is, or that the user wants none.
    pub key_source: Option<KeySource>,
    key_check: Option<Vec<u8>>,
}

impl Header {
    /// Whether the keys are encrypted.
    pub fn is_encrypted(&self) -> bool {
        self.key_check.is_some()
    }

    /// What a status says about the keys.
    pub fn key_storage(&self) -> KeyStorage {
        match self.key_source {
            _ if !self.is_encrypted() => KeyStorage::Clear,
            Some(KeySource::OwnFile { is_copied: false, .. }) => KeyStorage::KeyFileNotCopied,
            _ => KeyStorage::Encrypted,
        }
    }
}

impl<'a> Tables<'a> {
    /// Reads the header.
    pub fn new(
        sql: Box<dyn Sql + 'a>,
        mark: Mark,
        steady_ms: i64,
        keyring: &'a Keyring,
    ) -> Result<Self> {
        let query =
            "SELECT revision, watched_ms, ticked_ms, alerting, has_residue, key_source, key_check
                     FROM fleet";
        let mut rows = sql.rows(query, &[], |row| {
            Ok(Header {
                revision: row.get()?,
                clock: WatchedTime { watched_ms: row.get()?, ticked_ms: row.get()? },
                had_first_webhook: row.get()?,
                has_residue: row.get()?,
                key_source: row.get::<Option<Json<KeySource>>>()?.map(|Json(source)| source),
                key_check: row.get()?,
            })
        })?;
        let header = rows.pop().ok_or_else(malformed)?;
        let watched_ms = header.clock.at(steady_ms);
        Ok(Self {
            sql,
            keyring,
            header,
            mark,
            watched_ms,
            attempts: RefCell::default(),
            has_new_entries: Cell::new(false),
            is_replaying: Cell::new(false),
        })
    }

    /// Says that a command has changed something.
    pub fn raise_revision(&self) -> Result<()> {
        self.sql.run("UPDATE fleet SET revision = $1", values![self.header.revision + 1])
    }

    /// Stores the fleet's own clock, unless another watcher has done so since the transaction began.
    pub fn set_clock(&self, new: WatchedTime) -> Result<()> {
        self.sql.run(
            "UPDATE fleet SET watched_ms = $1, ticked_ms = $2 WHERE ticked_ms = $3",
            values![new.watched_ms, new.ticked_ms, self.header.clock.ticked_ms],
        )
    }

    /// Makes the changes durable.
    pub fn commit(self) -> Result<()> {
        self.write_attempts()?;
        self.sql.commit()
    }

    /// The transaction itself, for [`copy`].
    pub fn sql(&self) -> Result<&dyn Sql> {
        self.write_attempts().map(|()| &*self.sql)
    }
}
