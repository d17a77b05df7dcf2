//! The statements that read and write the fleet's data. Devices go by number, and releases by id.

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

/// One transaction on the fleet's tables. Its changes all happen on [`commit`](Self::commit).
pub struct Tables<'a> {
    sql: Box<dyn Sql + 'a>,
    keyring: &'a Keyring,
    /// The header as the transaction found it, except that changes to the encryption show at once.
    pub header: Header,
    pub mark: Mark,
    /// The fleet's own time when the transaction began. New events and alerts are stamped with it.
    pub watched_ms: i64,
    /// The last attempts to write at the commit. They change so often that they go in batches.
    attempts: RefCell<BTreeMap<i64, Attempt>>,
    has_new_entries: Cell<bool>,
    is_replaying: Cell<bool>,
}

/// What is stored once for the whole fleet.
pub struct Header {
    /// The revision rises with every command that changes the fleet.
    pub revision: i64,
    pub clock: WatchedTime,
    /// Whether the database's files may still hold keys as they were before the last encryption.
    pub has_residue: bool,
    /// Where the key file is, or that the user wants none.
    pub key_source: Option<KeySource>,
    key_check: Option<Vec<u8>>,
}

impl Header {
    pub fn is_encrypted(&self) -> bool {
        self.key_check.is_some()
    }

    pub fn key_storage(&self) -> KeyStorage {
        match self.key_source {
            _ if !self.is_encrypted() => KeyStorage::Clear,
            Some(KeySource::OwnFile { is_copied: false, .. }) => KeyStorage::KeyFileNotCopied,
            _ => KeyStorage::Encrypted,
        }
    }
}

impl<'a> Tables<'a> {
    pub fn new(
        sql: Box<dyn Sql + 'a>,
        mark: Mark,
        steady_ms: i64,
        keyring: &'a Keyring,
    ) -> Result<Self> {
        let query =
            "SELECT revision, watched_ms, ticked_ms, has_residue, key_source, key_check FROM fleet";
        let mut rows = sql.rows(query, &[], |row| {
            Ok(Header {
                revision: row.get()?,
                clock: WatchedTime { watched_ms: row.get()?, ticked_ms: row.get()? },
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

    pub fn raise_revision(&self) -> Result<()> {
        self.sql.run("UPDATE fleet SET revision = $1", values![self.header.revision + 1])
    }

    /// Stores the fleet's own clock, unless another watcher has done so since the header was read.
    pub fn set_clock(&self, new: WatchedTime) -> Result<()> {
        self.sql.run(
            "UPDATE fleet SET watched_ms = $1, ticked_ms = $2 WHERE ticked_ms = $3",
            values![new.watched_ms, new.ticked_ms, self.header.clock.ticked_ms],
        )
    }

    pub fn commit(self) -> Result<()> {
        self.write_attempts()?;
        self.sql.commit()
    }

    /// Returns the underlying transaction, for [`copy`].
    pub fn sql(&self) -> Result<&dyn Sql> {
        self.write_attempts().map(|()| &*self.sql)
    }
}
