//! The store in one SQLite file.

mod devices;
mod lock;
mod policy;
mod schema;
mod sql;
mod transaction;

use std::fs::{File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::{Access, Lease, Store, Transaction};
use sql::{Sql, explain};

/// How long to wait for another process's write. Importing a large reference is the longest.
const BUSY: Duration = Duration::from_secs(60);

/// The end of the name of the file that the watcher holds a lock on.
const LOCK_SUFFIX: &str = "-lock";

/// A connection to the file.
pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
}

impl Sqlite {
    /// Opens the file, after making it if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        let made = File::options().append(true).create(true).mode(0o600).open(path);
        made.with_context(|| format!("{}: cannot open it", path.display()))?;
        Self::open(path)
    }

    /// Opens the file, and migrates it if it is of an earlier version.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        ensure!(
            path.is_file(),
            "there is no fleet at {name}; start one with `device add`, or use --db"
        );
        // All ways to name the file must lead to one lock.
        let path = path.canonicalize().with_context(|| format!("{name}: cannot open it"))?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection =
            Connection::open_with_flags(&path, flags).map_err(|e| explain(&path, &e))?;
        let mut store = Self { connection, path };
        store.prepare().map_err(|error| match error.downcast_ref() {
            Some(cause) => explain(&store.path, cause),
            None => error,
        })?;
        Ok(store)
    }

    fn prepare(&mut self) -> Result<()> {
        self.connection.busy_timeout(BUSY)?;
        self.connection.set_prepared_statement_cache_capacity(64);
        // Nothing is changed before the file is known to be ours.
        schema::version(&self.connection, &self.path, schema::MIGRATIONS)?;
        // A copy that was restored by hand may have lost its mode.
        for file in ["", "-wal", "-shm"].map(|suffix| self.beside(suffix)) {
            if hydra_files::key::is_exposed(&file) {
                std::fs::set_permissions(&file, Permissions::from_mode(0o600)).with_context(
                    || format!("{}: it holds keys, and others can read it", file.display()),
                )?;
            }
        }
        self.connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
             PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216;",
        )?;
        schema::migrate(&mut self.connection, &self.path, schema::MIGRATIONS)
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    fn transaction(&mut self, behavior: TransactionBehavior) -> Result<Sql<'_>> {
        let transaction = self.connection.transaction_with_behavior(behavior);
        Ok(Sql { transaction: transaction.map_err(|e| explain(&self.path, &e))?, path: &self.path })
    }
}

impl Store for Sqlite {
    fn begin(&mut self, access: Access) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(self.transaction(match access {
            Access::Read => TransactionBehavior::Deferred,
            Access::Write => TransactionBehavior::Immediate,
        })?))
    }

    fn is_watched(&self) -> Result<bool> {
        lock::is_held(&self.beside(LOCK_SUFFIX))
    }

    fn lease(&mut self, alerting: bool) -> Result<Option<Lease>> {
        let path = self.beside(LOCK_SUFFIX);
        // The old run must be over before anyone can see that the lock is held again.
        let ending = self.transaction(TransactionBehavior::Immediate)?;
        if lock::is_held(&path)? {
            return Ok(None);
        }
        ending.run("UPDATE fleet SET run = NULL", [])?;
        Box::new(ending).commit()?;

        let Some(lock) = lock::take(&path)? else { return Ok(None) };
        let (starting, run) =
            (self.transaction(TransactionBehavior::Immediate)?, fastrand::i64(0..1 << 47));
        starting.run("UPDATE fleet SET run = ?, alerting = ?", (run, alerting))?;
        Box::new(starting).commit()?;
        Ok(Some(Lease { run, guard: Box::new(lock) }))
    }

    /// The copy appears in one step, and never takes another file's place.
    fn backup(&self, to: &Path) -> Result<()> {
        let name = to.display();
        ensure!(!to.exists(), "{name} exists already; give the backup a new name");
        let unwritable = || format!("{name}: cannot write it");
        let folder = std::path::absolute(to).with_context(unwritable)?.with_file_name("");
        let copy = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?;
        let path =
            copy.path().to_str().with_context(|| format!("{name}: its path is not UTF-8"))?;
        self.connection.execute("VACUUM INTO ?", [path]).map_err(|error| explain(to, &error))?;
        copy.as_file().sync_all().with_context(unwritable)?;
        copy.persist_noclobber(to).with_context(unwritable)?;
        File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)
    }
}
