//! The database. The watchers and the commands meet only there.
//!
//! A store keeps what it is given and decides nothing. [`Tables`] has the statements, which are the
//! same for every store. A [`Store`] runs them, and has the clock and the leases.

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
pub(super) use sql::{Row, Value};
pub use tables::{Header, KeyUse, Surplus, Tables, copy};

use super::model::{WatcherInfo, WatcherState};

/// One connection to a fleet's database.
pub trait Store: Send {
    /// Starts a transaction.
    fn begin(&mut self, access: Access) -> Result<Begun<'_>>;

    /// Whether several watchers can use it at once.
    fn is_shared(&self) -> bool;

    /// Starts a watcher's run. `None` if the store has as many as it can take.
    ///
    /// In a shared store, the others take over once the lease has not been renewed for `time`.
    fn lease(&mut self, watcher: &WatcherInfo, time: Duration) -> Result<Option<Box<dyn Lease>>>;

    /// Writes a whole copy to a new SQLite file.
    fn backup(&mut self, to: &Path) -> Result<()>;

    /// Erases what is left of rows that were changed, if [`Header::has_residue`].
    fn scrub(&mut self) -> Result<()>;

    /// The spent keys of the fleet with this name, from where a return to a backup does not reach.
    fn logged_spent_keys(&self, fleet: &str) -> Result<BTreeSet<KeyDigest>>;

    /// Adds to those.
    fn log_spent_keys(&self, fleet: &str, keys: &BTreeSet<KeyDigest>) -> Result<()>;
}

/// A transaction, and what held when it began.
pub struct Begun<'a> {
    /// Runs its statements.
    pub sql: Box<dyn Sql + 'a>,
    /// The time, by the clock that all users of the store share.
    pub steady_ms: i64,
    /// Every watcher that has a lease.
    pub watchers: Vec<WatcherState>,
    /// Where it stands among the changes.
    pub mark: Mark,
}

/// A place among a store's changes. Each change stamps a device's row with a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// Rises when the connection is made again. The database may have gone back in time meanwhile.
    pub connection: u64,
    /// No change that is yet to be seen has a lower stamp.
    pub low: i64,
    /// No change that can be seen has a higher one.
    pub high: i64,
}

/// A failure of the database, as opposed to a refusal by a rule.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// It could not do what was asked.
    #[error("{0}")]
    Failed(String),
    /// Its server does not answer.
    #[error("{0}")]
    Unreachable(String),
    /// What it has is not what was written.
    #[error("{0}")]
    Damaged(String),
    /// It is not the one that was opened any more, so this connection is of no further use.
    #[error("{0}")]
    Replaced(String),
    /// A later release of HYDRA wrote it.
    #[error("{0}")]
    TooNew(String),
    /// The key file is missing, or is not its own.
    #[error("{0}")]
    WrongKey(String),
}

/// What a transaction may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Read one consistent state.
    Read,
    /// Change alerts, the history, and this watcher's own devices. Other watchers may do so meanwhile.
    Record,
    /// Change anything, while nobody else does.
    Write,
}

/// The right to watch. It ends when this is dropped, or its process dies.
///
/// No method waits for the database.
pub trait Lease: Send + Sync {
    /// Names this run of the watcher.
    fn run(&self) -> i64;

    /// Says that the watcher has not hung. Call it several times a second.
    fn renew(&self) {}

    /// Why it could not be renewed, if it could not.
    fn problem(&self) -> Option<String> {
        None
    }

    /// Tells all readers that what is stored may be out of date. It works when nothing can be written.
    fn stop_vouching(&self);

    /// Takes that back. If it returns false, try again in a moment.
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

/// Names a new run of a watcher.
fn new_run() -> i64 {
    fastrand::i64(1..1 << 47)
}
