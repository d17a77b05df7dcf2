//! Copies a whole database out to a backup, and a backup back into the database's place.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode};
use tempfile::TempDir;

use super::file::{self, DatabaseFile};
use super::lock::{self, WATCHING};
use super::sql::explain;
use super::{connection, spent_log};
use crate::store::files::{beside, cannot_write, folder_of, sync_folder};

/// A checked copy of a backup, which waits beside the database that it is to replace.
pub struct Staged {
    folder: TempDir,
    database: PathBuf,
}

/// Writes a copy of the database. The copy appears in one step, and never replaces another file.
pub fn write(connection: &Connection, to: &Path) -> Result<()> {
    let name = to.display();
    ensure!(!to.exists(), "{name} exists already; give the backup a new name");
    let unwritable = || cannot_write(to);
    let folder = folder_of(to).with_context(unwritable)?;
    let copy = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?;
    let path = copy.path().to_str().with_context(|| format!("{name}: its path is not UTF-8"))?;
    connection.execute("VACUUM INTO ?", [path]).map_err(|error| explain(to, &error))?;
    copy.as_file().sync_all().with_context(unwritable)?;
    copy.persist_noclobber(to).with_context(unwritable)?;
    sync_folder(to).with_context(unwritable)
}

impl Staged {
    /// Checks and copies a backup, without changing the backup or the database.
    pub fn new(backup: &Path, database: &Path) -> Result<Self> {
        let name = backup.display();
        let database = database.canonicalize().unwrap_or(database.into());
        let real = backup.canonicalize().with_context(|| format!("{name}: cannot open it"))?;
        ensure!(real != database, "{name} is the database itself; name a backup");
        ensure!(!lock::is_held(&beside(&database, WATCHING))?, watched(&database));
        let has_file = |suffix| beside(&database, suffix).exists();
        let was_a_fleet = DatabaseFile::open(&database).is_ok_and(|file| file.is_a_fleet())
            || has_file(WATCHING)
            || has_file(spent_log::SUFFIX);
        ensure!(
            was_a_fleet || !database.exists(),
            "{}: it is not a fleet's database; check --db, or move it away",
            database.display()
        );

        let source = connection::to_read(&real)?;
        let report = match source.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)) {
            Ok(report) => report,
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                error.to_string()
            }
            Err(error) => return Err(explain(backup, &error)),
        };
        ensure!(report == "ok", "{name}: it is damaged ({report}); use another backup");
        let folder = folder_of(&database).and_then(tempfile::tempdir_in);
        let folder =
            folder.with_context(|| format!("{}: cannot write there", database.display()))?;
        let staged = Self { folder, database };
        write(&source, &staged.path())?;
        Ok(staged)
    }

    /// Returns the path of the copy, which may be changed until it is installed.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("fleet.db")
    }

    /// Puts the copy in the database's place, in one step. No connection to either may be open.
    /// Returns where any old database is kept, under a name that ends in `label`.
    pub fn install(self, label: &str) -> Result<Option<PathBuf>> {
        let database = &self.database;
        let _exclusive =
            lock::take(&beside(database, WATCHING))?.with_context(|| watched(database))?;
        let old = database.exists().then(|| free_name(database, label));
        let swap = || {
            if let Some(old) = &old {
                fs::hard_link(database, old).or_else(|_| fs::copy(database, old).map(drop))?;
            }
            file::move_log(database, old.as_deref())?;
            fs::rename(self.path(), database)?;
            sync_folder(database)
        };
        swap().with_context(|| format!("{}: cannot replace it", database.display()))?;
        Ok(old)
    }
}

/// Returns the first unused name beside the database that ends in `label`, or in that and a number.
pub fn free_name(database: &Path, label: &str) -> PathBuf {
    let mut names = (1_u64..).map(|number| match number {
        1 => beside(database, &format!(".{label}")),
        _ => beside(database, &format!(".{label}-{number}")),
    });
    names.find(|name| !name.exists()).expect("there is no end of them")
}

fn watched(database: &Path) -> String {
    format!("{}: a watcher is running on it; stop that first", database.display())
}
