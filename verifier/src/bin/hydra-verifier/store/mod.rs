//! The fleet's one SQLite file. The watcher and the commands meet only here.

mod alerts;
mod devices;
mod history;
mod lease;
mod outcomes;
mod records;
mod releases;
mod schema;
mod shared;

use std::fs::{File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, ToSql, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use alerts::Alert;
pub use devices::{Enrolment, Newcomer};
pub use history::Retention;
pub use outcomes::Terms;
pub use releases::ReferenceFile;
pub use shared::Shared;

use crate::fleet::clock::Time;
use crate::fleet::ear::Signer;

/// How long to wait for another process's write. Importing a large reference is the longest.
const BUSY: Duration = Duration::from_secs(60);

pub struct Store {
    connection: Connection,
    path: PathBuf,
}

/// One consistent view of the store, in which all changes happen or none.
pub struct Transaction<'a>(rusqlite::Transaction<'a>);

impl Store {
    /// Opens the file, after making it if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        let made = File::options().append(true).create(true).mode(0o600).open(path);
        made.with_context(|| format!("{}: cannot open it", path.display()))?;
        Self::open(path)
    }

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
            Connection::open_with_flags(&path, flags).map_err(|e| explain(&path, e.into()))?;
        let mut store = Self { connection, path };
        store.prepare().map_err(|error| explain(&store.path, error))?;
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

    pub fn read<T>(&mut self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// For the watcher's own records.
    pub fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    /// For a command. The watcher learns of the change, and verdicts that it alters are announced.
    pub fn change<T>(&mut self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        self.write(|store| {
            let result = work(store)?;
            store.run("UPDATE fleet SET revision = revision + 1", [])?;
            store.review_all()?;
            Ok(result)
        })
    }

    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction) -> Result<T>,
    ) -> Result<T> {
        let transaction = self.connection.transaction_with_behavior(behavior).map(Transaction);
        let result = transaction.map_err(Into::into).and_then(|transaction| {
            let result = work(&transaction)?;
            transaction.0.commit()?;
            Ok(result)
        });
        result.map_err(|error| explain(&self.path, error))
    }

    /// Writes a whole copy, which appears in one step and never takes another file's place.
    pub fn backup(&self, to: &Path) -> Result<()> {
        let name = to.display();
        ensure!(!to.exists(), "{name} exists already; give the backup a new name");
        let unwritable = || format!("{name}: cannot write it");
        let folder = std::path::absolute(to).with_context(unwritable)?.with_file_name("");
        let copy = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?;
        let path =
            copy.path().to_str().with_context(|| format!("{name}: its path is not UTF-8"))?;
        self.connection
            .execute("VACUUM INTO ?", [path])
            .map_err(|error| explain(to, error.into()))?;
        copy.as_file().sync_all().with_context(unwritable)?;
        copy.persist_noclobber(to).with_context(unwritable)?;
        File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)
    }
}

impl Transaction<'_> {
    /// Changes whenever a command has changed anything.
    pub fn revision(&self) -> Result<i64> {
        self.value("SELECT revision FROM fleet", [])
    }

    pub fn signer(&self) -> Result<Signer> {
        Signer::new(&self.value::<Vec<u8>>("SELECT signing_key FROM fleet", [])?)
    }

    /// Returns the number of rows that changed.
    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(parameters)?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(parameters, read)?.collect::<Result<_, _>>()?)
    }

    fn optional<T: FromSql>(&self, sql: &str, parameters: impl Params) -> Result<Option<T>> {
        Ok(self.rows(sql, parameters, |row| row.get(0))?.pop())
    }

    fn value<T: FromSql>(&self, sql: &str, parameters: impl Params) -> Result<T> {
        Ok(self.0.prepare_cached(sql)?.query_row(parameters, |row| row.get(0))?)
    }
}

/// Puts SQLite's errors in the user's terms, and passes others on.
fn explain(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let Some(cause) = error.downcast_ref::<rusqlite::Error>() else { return error };
    let fix = match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            "check that its disk has room. What was recorded before is safe"
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
            "run this as its owner, who must be able to write its folder"
        }
        Some(ErrorCode::DatabaseBusy) => "try again when the other program has finished",
        Some(ErrorCode::NotADatabase) => "check --db",
        _ => "if it is damaged, restore a backup",
    };
    anyhow!("{}: {cause}; {fix}", path.display())
}

/// A column that holds JSON.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

impl ToSql for Time {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}
