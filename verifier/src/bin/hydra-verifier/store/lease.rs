//! Whether a watcher is running, as told by a lock that the kernel drops when its holder dies.
//!
//! Evidence counts only for the run that gathered it. That run is on this host and in this boot, so
//! its uptime can be compared with a reader's.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Store, Transaction};

const SUFFIX: &str = "-lock";

/// A reader holds the lock for a moment only, so this many tries outlast any.
const TRIES: usize = 100;

/// The right to watch.
pub struct Lease {
    _lock: File,
    pub run: i64,
}

impl Store {
    pub fn refuse_second_watcher(&self) -> Result<()> {
        ensure!(!is_held(&self.beside(SUFFIX))?, self.taken());
        Ok(())
    }

    fn taken(&self) -> String {
        format!("{}: another `watch` is running on it", self.path.display())
    }

    pub fn lease(&mut self, alerting: bool) -> Result<Lease> {
        let (path, taken) = (self.beside(SUFFIX), self.taken());
        let lock = File::options().append(true).create(true).mode(0o600).open(&path);
        let lock = lock.with_context(|| format!("{}: cannot make it", path.display()))?;
        // The old run must be over before anyone can see that the lock is held again.
        self.write(|store| {
            ensure!(!is_held(&path)?, "{taken}");
            store.run("UPDATE fleet SET run = NULL", [])
        })?;
        for _ in 0..TRIES {
            if lock.try_lock().is_ok() {
                let run = fastrand::i64(0..1 << 47);
                self.write(|store| {
                    store.run("UPDATE fleet SET run = ?, alerting = ?", (run, alerting))
                })?;
                return Ok(Lease { _lock: lock, run });
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!(taken)
    }

    /// Reads, knowing the run of the watcher if one is running.
    pub fn read_live<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Option<i64>) -> Result<T>,
    ) -> Result<T> {
        let held = is_held(&self.beside(SUFFIX))?;
        self.read(|store| {
            let run: Option<i64> = store.value("SELECT run FROM fleet", [])?;
            work(store, run.filter(|_| held))
        })
    }
}

fn is_held(path: &Path) -> Result<bool> {
    match File::open(path).map_err(TryLockError::Error).and_then(|file| file.try_lock_shared()) {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(TryLockError::Error(error)) => {
            bail!("{}: cannot test its lock: {error}", path.display())
        }
    }
}
