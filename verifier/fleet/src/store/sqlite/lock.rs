//! A watcher's lease on SQLite: two file locks, which the kernel drops when their holder dies.
//!
//! The first lock says that a watcher is running. An attempt counts only during the run that made
//! it, which is on this host and in this boot, so its uptime can be compared with a reader's.
//!
//! The second lock says that the watcher can store what it finds. Releasing it needs no disk space.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::store::{Lease, new_run};

/// The suffixes that are added to the database's name for the two lock files.
pub const WATCHING: &str = "-lock";
pub const VOUCHING: &str = "-live";

/// A reader holds a lock only for a moment, so this many tries outlast any reader.
const TRIES: usize = 100;

pub struct Locks {
    pub run: i64,
    /// This field is dropped first, so that the next watcher never finds its lock held.
    vouching: File,
    _watching: File,
}

impl Locks {
    /// Takes both locks, or returns `None` if another watcher has them.
    pub fn take(watching: &Path, vouching: &Path) -> Result<Option<Self>> {
        let Some(_watching) = take(watching)? else { return Ok(None) };
        let vouching = take(vouching)?;
        let run = new_run();
        Ok(vouching.map(|vouching| Self { run, vouching, _watching }))
    }
}

impl Lease for Locks {
    fn run(&self) -> i64 {
        self.run
    }

    fn stop_vouching(&self) {
        self.vouching.unlock().expect("an open file can be unlocked");
    }

    fn vouch(&self) -> bool {
        self.vouching.try_lock().is_ok()
    }
}

/// Returns the locked file, or `None` if another watcher holds the lock.
pub fn take(path: &Path) -> Result<Option<File>> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    let file = file.with_context(|| format!("{}: cannot make it", path.display()))?;
    for _ in 0..TRIES {
        if file.try_lock().is_ok() {
            return Ok(Some(file));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(None)
}

pub fn is_held(path: &Path) -> Result<bool> {
    match File::open(path).map_err(TryLockError::Error).and_then(|file| file.try_lock_shared()) {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(TryLockError::Error(error)) => {
            bail!("{}: cannot test its lock: {error}", path.display())
        }
    }
}
