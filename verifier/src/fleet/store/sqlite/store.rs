//! One connection to the file, as a [`Store`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, TransactionBehavior};

use super::file::{self, DatabaseFile, beside};
use super::lock::{self, Locks, VOUCHING, WATCHING};
use super::sql::{Sql, explain};
use super::{connection, copy, spent_log};
use crate::fleet::store::{Access, KeyDigest, Lease, Store, Transaction};

/// A connection to the file.
pub struct Sqlite {
    connection: Connection,
    /// Dropped after the connection.
    file: Arc<DatabaseFile>,
    is_writable: bool,
    path: PathBuf,
}

impl Sqlite {
    /// Opens the file, after making it if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        if !path.exists() {
            connection::create(path)?;
        }
        Self::open(path)
    }

    /// Opens the file, and migrates it if it is of an earlier version. One that cannot be written can be read.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        ensure!(
            path.is_file(),
            "there is no fleet at {name}; start one with `device add`, or use --db"
        );
        // All ways to name the file must lead to one lock.
        let unreadable = || format!("{name}: cannot open it");
        let path = path.canonicalize().with_context(unreadable)?;
        let file = DatabaseFile::open(&path).with_context(unreadable)?;
        file.drop_foreign_log(&path)?;
        let is_writable = file::is_writable(&path);
        let connection = match is_writable {
            true => connection::to_write(&path)?,
            false => connection::to_read_migrated(&path)?,
        };
        Ok(Self { connection, file, is_writable, path })
    }

    fn transaction(&mut self, behavior: TransactionBehavior) -> Result<Sql<'_>> {
        if self.is_writable {
            self.file.check_unreplaced(&self.path)?;
        }
        let transaction = self.connection.transaction_with_behavior(behavior);
        Ok(Sql { transaction: transaction.map_err(|e| explain(&self.path, &e))?, path: &self.path })
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        // Closing copies the log into the file, which would corrupt one that took its place.
        if self.file.check_unreplaced(&self.path).is_err() {
            let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

impl Store for Sqlite {
    fn begin(&mut self, access: Access) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(self.transaction(match access {
            Access::Read => TransactionBehavior::Deferred,
            Access::Write => TransactionBehavior::Immediate,
        })?))
    }

    fn watcher(&self) -> Result<Option<bool>> {
        let is_held = |suffix: &str| lock::is_held(&beside(&self.path, suffix));
        is_held(WATCHING)?.then(|| is_held(VOUCHING)).transpose()
    }

    fn lease(&mut self) -> Result<Option<Box<dyn Lease>>> {
        let [watching, vouching] = [WATCHING, VOUCHING].map(|suffix| beside(&self.path, suffix));
        // The old run must be over before anyone can see that the lock is held again.
        let ending = self.transaction(TransactionBehavior::Immediate)?;
        if lock::is_held(&watching)? {
            return Ok(None);
        }
        ending.run("UPDATE fleet SET run = NULL", [])?;
        Box::new(ending).commit()?;

        let Some(locks) = Locks::take(&watching, &vouching)? else { return Ok(None) };
        let starting = self.transaction(TransactionBehavior::Immediate)?;
        starting.run("UPDATE fleet SET run = ?", [locks.run])?;
        Box::new(starting).commit()?;
        Ok(Some(Box::new(locks)))
    }

    fn backup(&self, to: &Path) -> Result<()> {
        match self.is_writable {
            true => copy::write(&self.connection, to),
            false => copy::write(&connection::to_read(&self.path)?, to),
        }
    }

    fn logged_spent_keys(&self, fleet: &str) -> Result<BTreeSet<KeyDigest>> {
        let path = beside(&self.path, spent_log::SUFFIX);
        spent_log::read(&path, fleet).with_context(|| format!("{}: cannot read it", path.display()))
    }

    fn log_spent_keys(&self, fleet: &str, keys: &BTreeSet<KeyDigest>) -> Result<()> {
        let path = beside(&self.path, spent_log::SUFFIX);
        spent_log::add(&path, fleet, keys)
            .with_context(|| format!("{}: cannot write it", path.display()))
    }
}
