//! The database as a file: whether it is a fleet's, and whether it is still the one that was opened.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use super::lock::{self, WATCHING};
use super::schema::APPLICATION_ID;
use crate::store::StoreError;
use crate::sync::lock;

/// The ends of the names of SQLite's write-ahead log, and of its index.
pub const LOG: &str = "-wal";
pub const LOG_INDEX: &str = "-shm";

/// Offsets in SQLite's header.
const WRITE_VERSION_AT: u64 = 18;
const APPLICATION_ID_AT: u64 = 68;

/// The write version of a file that has a write-ahead log. A backup's is 1.
const LOGGED: [u8; 1] = [2];

/// A database that this process has open.
///
/// Closing any descriptor of a file drops all of the process's locks on it, SQLite's too. So its
/// connections share this one, which is closed after the last of them.
pub struct DatabaseFile {
    file: File,
    inode: (u64, u64),
}

/// The file whose name is the database's, with `suffix` added.
pub fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(database);
    name.push(suffix);
    name.into()
}

pub fn folder_of(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.parent().unwrap_or(&path).into())
}

fn inode(path: &Path) -> io::Result<(u64, u64)> {
    path.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

pub fn has_log(database: &Path) -> bool {
    beside(database, LOG).metadata().is_ok_and(|log| log.len() > 0)
}

/// Whether SQLite could write the database, and have its log beside it.
pub fn is_writable(database: &Path) -> bool {
    let can_write = |path: &Path| access(path, Access::WRITE_OK).is_ok();
    can_write(database)
        && (database.parent().is_some_and(can_write) || can_write(&beside(database, LOG_INDEX)))
}

/// Gives the database's log another database's name, or deletes it, if there is one.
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

    /// For a file that has been given a log: whether another was moved or copied over it since.
    pub fn check_unreplaced(&self, path: &Path) -> Result<(), StoreError> {
        match inode(path).ok() == Some(self.inode) && self.header(WRITE_VERSION_AT) == Some(LOGGED)
        {
            true => Ok(()),
            false => Err(replaced(path)),
        }
    }

    /// If a backup was copied over a database that had crashed, that one's log would corrupt it.
    pub fn drop_foreign_log(&self, path: &Path) -> Result<()> {
        // In this order, because a file gets its version before its log gets a byte.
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

pub fn replaced(path: &Path) -> StoreError {
    StoreError::Replaced(format!(
        "{}: it was replaced while in use; to go back to a backup, stop the watcher and use `restore`",
        path.display()
    ))
}
