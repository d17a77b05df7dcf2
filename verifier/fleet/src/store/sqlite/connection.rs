//! Creates and opens SQLite files. Nothing is changed before a file is known to be a fleet's.

use std::fs::Permissions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::backup::Backup;
use rusqlite::{Connection, OpenFlags};

use super::file::{LOG, LOG_INDEX, has_log};
use super::lock::{self, WATCHING};
use super::schema::{self, MIGRATIONS};
use super::sql::{Transaction, explain};
use crate::store::files::{beside, cannot_write, folder_of, sync_folder};
use crate::store::{Fill, Sql};

/// How long to wait for another process's write. Importing a large fleet is the longest.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// What a new file is for. Only a database has a write-ahead log, which tells it from a backup.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Database,
    Backup,
}

/// Makes a new fleet, or returns false if a file has that name. The file appears in one step, so an
/// empty file is never a fleet's.
pub fn create(path: &Path, purpose: Purpose, fill: Fill) -> Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    let unwritable = || cannot_write(path);
    let folder = folder_of(path).with_context(unwritable)?;
    let new = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?.into_temp_path();
    explained(path, || {
        let mut connection = Connection::open(&new)?;
        prepare(&mut connection, path)?;
        let sql = Box::new(Transaction { inner: connection.transaction()?, path, writes: true });
        fill(&*sql)?;
        sql.commit()?;
        if purpose == Purpose::Database { start_log(&connection) } else { Ok(()) }
    })?;
    if let Err(error) = new.persist_noclobber(path) {
        // Another command may have made the fleet meanwhile.
        ensure!(path.exists(), "{}: {}", unwritable(), error.error);
        return Ok(false);
    }
    sync_folder(path).with_context(unwritable)?;
    Ok(true)
}

/// Opens a file for writing, and migrates it if it is of an earlier version.
pub fn to_write(path: &Path) -> Result<Connection> {
    let (mut connection, version) = open(path, path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // A running watcher's own later connections pass, because they find the file up to date.
    ensure!(
        version == MIGRATIONS.len() || !lock::is_held(&beside(path, WATCHING))?,
        "{}: a watcher of an earlier release is running on it; stop that first",
        path.display()
    );
    // A copy that was put here by hand may have lost its mode.
    for file in ["", LOG, LOG_INDEX].map(|suffix| beside(path, suffix)) {
        if hydra_files::key::is_exposed(&file) {
            std::fs::set_permissions(&file, Permissions::from_mode(0o600)).with_context(|| {
                format!("{}: it holds keys, and others can read it", file.display())
            })?;
        }
    }
    explained(path, || prepare(&mut connection, path).and_then(|()| start_log(&connection)))?;
    Ok(connection)
}

/// Opens a file of any version without changing it, which works on a read-only disk.
pub fn to_read(path: &Path) -> Result<Connection> {
    // Without a log there is no writer, and SQLite must not try to make one.
    let options =
        if has_log(path) || beside(path, LOG_INDEX).exists() { "" } else { "?immutable=1" };
    let escaped: String = path.as_os_str().as_bytes().iter().map(|b| format!("%{b:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Ok(open(format!("file:{escaped}{options}").as_ref(), path, flags)?.0)
}

/// Opens a file for reading at the present version. An earlier one is migrated in a copy in memory.
pub fn to_read_migrated(path: &Path) -> Result<Connection> {
    let file = to_read(path)?;
    explained(path, || {
        if schema::version(&file, path, MIGRATIONS)? == MIGRATIONS.len() {
            return Ok(file);
        }
        let mut copy = Connection::open_in_memory()?;
        Backup::new(&file, &mut copy)?.run_to_completion(i32::MAX, Duration::ZERO, None)?;
        schema::migrate(&mut copy, path, MIGRATIONS)?;
        copy.pragma_update(None, "query_only", true)?;
        Ok(copy)
    })
}

/// Opens `name`, which is `path` or a URI for it. Returns the connection and the schema's version.
fn open(name: &Path, path: &Path, flags: OpenFlags) -> Result<(Connection, usize)> {
    // SQLite would take an empty file for a new database, and delete any log beside it.
    let empty = || format!("{}: it is empty, and no fleet's database; check --db", path.display());
    ensure!(path.metadata().is_ok_and(|file| file.len() > 0), empty());
    explained(path, || {
        let connection =
            Connection::open_with_flags(name, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(128);
        let version = schema::version(&connection, path, MIGRATIONS)?;
        ensure!(version > 0, empty());
        Ok((connection, version))
    })
}

fn prepare(connection: &mut Connection, path: &Path) -> Result<()> {
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    schema::migrate(connection, path, MIGRATIONS)
}

fn start_log(connection: &Connection) -> Result<()> {
    Ok(connection.execute_batch("PRAGMA journal_mode = WAL")?)
}

/// Does `work`, and adds the path and advice to any error that comes from SQLite.
pub fn explained<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| match error.downcast_ref() {
        Some(cause) => explain(path, cause),
        None => error,
    })
}
