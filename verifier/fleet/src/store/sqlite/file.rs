//! Checks the database as a file: whether it is a fleet's, and still the one that was opened.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use super::lock::{self, WATCHING};
use super::schema::APPLICATION_ID;
use crate::store::StoreError;
use crate::store::files::beside;
use crate::sync::lock;

/// The suffixes of SQLite's write-ahead log, and of the log's index.
pub const LOG: &str = "-wal";
pub const LOG_INDEX: &str = "-shm";

/// Offsets in SQLite's header.
const WRITE_VERSION_AT: u64 = 18;
const APPLICATION_ID_AT: u64 = 68;

/// The write version of a file that has a write-ahead log. A backup's is 1.
const LOGGED: [u8; 1] = [2];

/// A database that this process has open. Closing any descriptor of a file drops all the process's
/// locks on the file, SQLite's too. So all connections share this one, which is closed last.
pub struct DatabaseFile {
    file: File,
    inode: (u64, u64),
}

fn inode(path: &Path) -> io::Result<(u64, u64)> {
    path.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

pub fn has_log(database: &Path) -> bool {
    beside(database, LOG).metadata().is_ok_and(|log| log.len() > 0)
}

/// Returns whether SQLite could write the database, and keep a log beside it.
pub fn is_writable(database: &Path) -> bool {
    let can_write = |path: &Path| access(path, Access::WRITE_OK).is_ok();
    can_write(database)
        && (database.parent().is_some_and(can_write) || can_write(&beside(database, LOG_INDEX)))
}

/// Moves any log of `database` to the database `to`, or deletes the log if `to` is `None`.
pub fn move_log(database: &Path, to: Option<&Path>) -> io::Result<()> {
    let log = beside(database, LOG);
    let moved = to.map_or_else(|| fs::remove_file(&log), |to| fs::rename(&log, beside(to, LOG)));
    let steps = [moved, fs::remove_file(beside(database, LOG_INDEX))].into_iter();
    steps.filter(|step| !step.as_ref().is_err_and(|e| e.kind() == ErrorKind::NotFound)).collect()
}

impl DatabaseFile {
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<DatabaseFile>>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        let inode = inode(path)?;
        open.retain(|file| file.strong_count() > 0);
        if let Some(file) = open.iter().filter_map(Weak::upgrade).find(|file| file.inode == inode) {
            return Ok(file);
        }
        let file = Arc::new(Self { file: File::open(path)?, inode });
        open.push(Arc::downgrade(&file));
        Ok(file)
    }

    fn header<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    pub fn is_a_fleet(&self) -> bool {
        self.header(APPLICATION_ID_AT) == Some(APPLICATION_ID.to_be_bytes())
    }

    /// Fails if another file was moved or copied over this one, which must be in write-ahead mode.
    pub fn check_unreplaced(&self, path: &Path) -> Result<(), StoreError> {
        let is_same_file = inode(path).ok() == Some(self.inode);
        let is_logged = self.header(WRITE_VERSION_AT) == Some(LOGGED);
        if is_same_file && is_logged { Ok(()) } else { Err(replaced(path)) }
    }

    /// Deletes a crashed database's log, which would corrupt a backup that was copied over the
    /// file.
    pub fn drop_foreign_log(&self, path: &Path) -> Result<()> {
        // Test the log first, because a file gets its write version before its log gets a byte.
        let is_foreign = || has_log(path) && self.header(WRITE_VERSION_AT) != Some(LOGGED);
        if self.is_a_fleet() && is_foreign() {
            let exclusive = lock::take(&beside(path, WATCHING))?;
            ensure!(exclusive.is_some(), replaced(path));
            if is_foreign() {
                move_log(path, None).with_context(|| {
                    format!("{}: cannot delete another file's log", path.display())
                })?;
            }
        }
        Ok(())
    }
}

fn replaced(path: &Path) -> StoreError {
    StoreError::Replaced(format!(
        "{}: it was replaced while in use; to go back to a backup, stop the watcher and use `restore`",
        path.display()
    ))
}
