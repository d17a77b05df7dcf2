//! The fleet's database, which is the only link between the watchers and the CLI's commands.
//!
//! A store keeps what it is given and decides nothing. [`Tables`] has the SQL, which is the same
//! for SQLite and PostgreSQL. A [`Store`] runs that SQL, and provides the clock and the leases.

mod files;
pub(super) mod key_file;
mod keyring;
mod ledger_file;
pub mod postgres;
mod sql;
pub mod sqlite;
mod tables;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

pub use keyring::{KeyDigest, Keyring, key_digest};
pub use ledger_file::{LedgerFile, LedgerLine};
pub use sql::Sql;
#[cfg(test)]
pub(super) use sql::{TakeRow, Value};
pub use tables::{Header, KeyUse, Surplus, Tables, copy};

use crate::model::{WatcherInfo, WatcherState};

/// One connection to a fleet's database.
pub trait Store: Send {
    fn begin(&mut self, access: Access) -> Result<Begun<'_>>;

    fn is_shared(&self) -> bool;

    /// Starts a watcher's run, or returns `None` if the store has no room for another watcher. In a
    /// shared store, the others take over once the lease has not been renewed for `time`.
    fn lease(&mut self, watcher: &WatcherInfo, time: Duration) -> Result<Option<Box<dyn Lease>>>;

    /// Writes a whole copy to a new SQLite file.
    fn backup(&mut self, to: &Path) -> Result<()>;

    /// Erases what is left of rows that were changed, if [`Header::has_residue`].
    fn scrub(&mut self) -> Result<()>;

    /// Returns the named fleet's spent keys from a log that restoring a backup does not change.
    fn logged_spent_keys(&self, fleet: &str) -> Result<BTreeSet<KeyDigest>>;

    fn log_spent_keys(&self, fleet: &str, keys: &BTreeSet<KeyDigest>) -> Result<()>;
}

/// A new transaction, and the state of the store when it began.
pub struct Begun<'a> {
    pub sql: Box<dyn Sql + 'a>,
    /// The time, by the clock that all users of the store share.
    pub steady_ms: i64,
    /// Every watcher that has a lease.
    pub watchers: Vec<WatcherState>,
    pub mark: Mark,
}

/// A transaction's position among the changes. Each change stamps a device's row with a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The count of reconnections. The database may have gone back in time during each.
    pub connection: u64,
    /// No change that is yet to be seen has a lower stamp.
    pub low: i64,
    /// No change that the transaction can see has a higher stamp.
    pub high: i64,
}

/// A failure of the database, as opposed to a refusal by a rule.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Unreachable(String),
    /// The stored data is not what was written.
    #[error("{0}")]
    Damaged(String),
    /// Another database has replaced the one that was opened, so the connection is useless.
    #[error("{0}")]
    Replaced(String),
    /// A later release of HYDRA wrote the database.
    #[error("{0}")]
    TooNew(String),
    /// The key file is missing, or belongs to another database.
    #[error("{0}")]
    WrongKey(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Read one consistent state.
    Read,
    /// Change alerts, the history, and this watcher's devices. Other watchers may record meanwhile.
    Record,
    /// Change anything, while nobody else does.
    Write,
}

/// The right to watch, until this is dropped or its process dies. No method waits for the database.
pub trait Lease: Send + Sync {
    fn run(&self) -> i64;

    /// Says that the watcher has not hung. Call it several times a second.
    fn renew(&self) {}

    /// Returns why the lease could not be renewed, if the last renewal failed.
    fn problem(&self) -> Option<String> {
        None
    }

    /// Tells all readers that stored verdicts may be out of date. This works on a full disk too.
    fn stop_vouching(&self);

    /// Undoes [`Self::stop_vouching`]. Returns false if the caller must try again in a moment.
    fn vouch(&self) -> bool;
}

/// Writes the rows of a fleet that is being made, in the transaction that makes its tables.
pub type Fill<'a> = &'a mut dyn FnMut(&dyn Sql) -> Result<()>;

/// Refuses a database whose schema is of a later `version` than this program's.
fn check_version(name: impl std::fmt::Display, version: usize, newest: usize) -> Result<()> {
    anyhow::ensure!(
        version <= newest,
        StoreError::TooNew(format!(
            "{name}: its schema is version {version}, and this program reads up to version \
             {newest}; use the HYDRA release that wrote it, or a later one"
        ))
    );
    Ok(())
}

fn new_run() -> i64 {
    fastrand::i64(1..1 << 47)
}
