//! Whether a watcher is running, as told by a lock that the kernel drops when its holder dies.
//!
//! Evidence counts only for the run that gathered it. That run is on this host and in this boot, so
//! its uptime can be compared with a reader's.
//!
//! A second lock says that the watcher stores what it finds. Letting go of it needs no room on the disk.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::store::{Lease, new_run};

/// The ends of the names of the files that the watcher holds locks on.
pub const WATCHING: &str = "-lock";
pub const VOUCHING: &str = "-live";

/// A reader holds the lock for a moment only, so this many tries outlast any.
const TRIES: usize = 100;

/// A watcher's locks.
pub struct Locks {
    pub run: i64,
    /// Dropped first, so that no next watcher finds it held.
    vouching: File,
    _watching: File,
}

impl Locks {
    /// `None` if another watcher has them.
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

/// The locked file, or `None` if another watcher has it.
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
