//! The [`Store`] on SQLite: one connection to the file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, TransactionBehavior};

use super::file::{self, DatabaseFile};
use super::lock::{self, Locks, VOUCHING, WATCHING};
use super::sql::{Transaction, explain};
use super::{connection, copy, spent_log};
use crate::clock;
use crate::model::{WatcherInfo, WatcherState};
use crate::store::files::{beside, cannot_write};
use crate::store::sql::{Json, Sql, malformed, values};
use crate::store::{Access, Begun, KeyDigest, Lease, Mark, Store, StoreError};

pub struct Sqlite {
    connection: Connection,
    /// This field must be dropped after `connection`; [`DatabaseFile`] says why.
    file: Arc<DatabaseFile>,
    is_writable: bool,
    path: PathBuf,
}

impl Sqlite {
    /// Opens the file, and migrates an earlier version. A read-only file is opened for reading.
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

    fn transaction(&mut self, access: Access) -> Result<Box<dyn Sql + '_>> {
        if self.is_writable {
            self.file.check_unreplaced(&self.path)?;
        }
        let path = &self.path;
        let writes = access != Access::Read;
        let behavior =
            if writes { TransactionBehavior::Immediate } else { TransactionBehavior::Deferred };
        let inner = self.connection.transaction_with_behavior(behavior);
        Ok(Box::new(Transaction { inner: inner.map_err(|e| explain(path, &e))?, path, writes }))
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        // Closing copies the log into the file, which would corrupt a file that has replaced ours.
        if self.file.check_unreplaced(&self.path).is_err() {
            let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

impl Store for Sqlite {
    fn begin(&mut self, access: Access) -> Result<Begun<'_>> {
        // Test the locks first, so that the run which is then read is no older than their holder's.
        let is_held = |suffix: &str| lock::is_held(&beside(&self.path, suffix));
        let vouches = is_held(WATCHING)?.then(|| is_held(VOUCHING)).transpose()?;
        let sql = self.transaction(access)?;
        let mut rows = sql.rows("SELECT commits, run, watcher FROM fleet", &[], |row| {
            Ok((row.get()?, Option::zip(row.get()?, row.get()?)))
        })?;
        let (commits, watcher) = rows.pop().ok_or_else(malformed)?;
        let watcher = watcher.zip(vouches).map(|((run, Json(info)), is_vouching)| WatcherState {
            run,
            info,
            joined_ms: 0,
            is_alive: true,
            is_vouching,
        });
        Ok(Begun {
            sql,
            steady_ms: clock::now().steady_ms,
            watchers: Vec::from_iter(watcher),
            mark: Mark { connection: 0, low: commits, high: commits },
        })
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn lease(&mut self, watcher: &WatcherInfo, _: Duration) -> Result<Option<Box<dyn Lease>>> {
        let [watching, vouching] = [WATCHING, VOUCHING].map(|suffix| beside(&self.path, suffix));
        // The old run must be over before anyone can see that the lock is held again.
        let ending = self.transaction(Access::Write)?;
        if lock::is_held(&watching)? {
            return Ok(None);
        }
        ending.run("UPDATE fleet SET run = NULL", &[])?;
        ending.commit()?;

        let Some(locks) = Locks::take(&watching, &vouching)? else { return Ok(None) };
        let starting = self.transaction(Access::Write)?;
        starting
            .run("UPDATE fleet SET run = $1, watcher = $2", values![locks.run, Json(watcher)])?;
        starting.commit()?;
        Ok(Some(Box::new(locks)))
    }

    fn backup(&mut self, to: &Path) -> Result<()> {
        match self.is_writable {
            true => copy::write(&self.connection, to),
            false => copy::write(&connection::to_read(&self.path)?, to),
        }
    }

    fn scrub(&mut self) -> Result<()> {
        let Self { connection, path, is_writable: true, .. } = &self else { return Ok(()) };
        connection::explained(path, || {
            // `VACUUM` writes every page anew, and the checkpoint then empties the log.
            connection.execute_batch("VACUUM")?;
            let is_busy: bool =
                connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
            let problem = "another program is reading it, so its old keys cannot be erased yet";
            ensure!(!is_busy, StoreError::Failed(format!("{}: {problem}", path.display())));
            Ok(connection.execute_batch("UPDATE fleet SET has_residue = 0")?)
        })
    }

    fn logged_spent_keys(&self, fleet: &str) -> Result<BTreeSet<KeyDigest>> {
        let path = beside(&self.path, spent_log::SUFFIX);
        spent_log::read(&path, fleet).with_context(|| format!("{}: cannot read it", path.display()))
    }

    fn log_spent_keys(&self, fleet: &str, keys: &BTreeSet<KeyDigest>) -> Result<()> {
        let path = beside(&self.path, spent_log::SUFFIX);
        spent_log::add(&path, fleet, keys).with_context(|| cannot_write(&path))
    }
}
