//! The verifier's host: a real SQLite fleet, whose statements can be made to fail.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::model::WatcherInfo;
use crate::store::sqlite::Sqlite;
use crate::store::{Access, Begun, KeyDigest, Lease, Sql, Store, StoreError, TakeRow, Value};
use crate::{Database, Fleet};

pub struct Host {
    pub database: Database,
    fleet: Option<Fleet>,
    lease: Option<Box<dyn Lease>>,
    /// The statement that counts this down to zero fails.
    countdown: Arc<AtomicI64>,
    folder: TempDir,
}

impl Host {
    pub fn new() -> Self {
        // In memory, a sync costs nothing.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let database = Database::new(folder.path().join("fleet.db"), None).unwrap();
        database.create().unwrap();
        Self { database, fleet: None, lease: None, countdown: Arc::default(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn fleet(&mut self) -> &mut Fleet {
        let path = self.path("fleet.db");
        self.fleet.get_or_insert_with(|| {
            let inner = Sqlite::open(&path).unwrap();
            let store = Box::new(FailingStore { inner, countdown: self.countdown.clone() });
            let ledger = self.database.ledger_file();
            Fleet::new(store, self.database.keyring(), "fleet.db".into(), ledger).unwrap()
        })
    }

    /// Runs `work`, and makes its SQL statement number `failing` fail, unless that is zero.
    ///
    /// Returns `None` if the work fails or is refused. Any other failure of the store is a panic.
    pub fn try_work<T>(
        &mut self,
        failing: i64,
        work: impl FnOnce(&mut Fleet) -> Result<T>,
    ) -> Option<T> {
        self.fleet();
        self.countdown.store(failing, Relaxed);
        let result = work(self.fleet());
        let has_failed = self.countdown.swap(0, Relaxed) <= 0 && failing > 0;
        if has_failed {
            // In the product, the watcher's next tick repairs the logs.
            self.fleet().update_logs().unwrap();
        } else if let Err(error) = &result {
            assert!(!error.is::<StoreError>(), "{error:#}");
        }
        result.ok()
    }

    pub fn run(&self) -> Option<i64> {
        self.lease.as_ref().map(|lease| lease.run())
    }

    pub fn start_watcher(&mut self) {
        let lease = self.fleet().lease(&WatcherInfo::default(), Duration::MAX).unwrap();
        assert!(lease.vouch());
        self.lease = Some(lease);
    }

    pub fn stop_watcher(&mut self) {
        self.lease = None;
    }

    pub fn close(&mut self) {
        self.stop_watcher();
        self.fleet = None;
    }
}

struct FailingStore {
    inner: Sqlite,
    countdown: Arc<AtomicI64>,
}

struct FailingSql<'a> {
    inner: Box<dyn Sql + 'a>,
    countdown: &'a AtomicI64,
}

impl Store for FailingStore {
    fn begin(&mut self, access: Access) -> Result<Begun<'_>> {
        let begun = self.inner.begin(access)?;
        let sql = Box::new(FailingSql { inner: begun.sql, countdown: &self.countdown });
        Ok(Begun { sql, ..begun })
    }

    fn is_shared(&self) -> bool {
        self.inner.is_shared()
    }

    fn lease(&mut self, watcher: &WatcherInfo, time: Duration) -> Result<Option<Box<dyn Lease>>> {
        self.inner.lease(watcher, time)
    }

    fn backup(&mut self, to: &Path) -> Result<()> {
        self.inner.backup(to)
    }

    fn scrub(&mut self) -> Result<()> {
        self.inner.scrub()
    }

    fn logged_spent_keys(&self, fleet: &str) -> Result<BTreeSet<KeyDigest>> {
        self.inner.logged_spent_keys(fleet)
    }

    fn log_spent_keys(&self, fleet: &str, keys: &BTreeSet<KeyDigest>) -> Result<()> {
        self.inner.log_spent_keys(fleet, keys)
    }
}

impl FailingSql<'_> {
    fn count(&self) -> Result<()> {
        let fails = self.countdown.fetch_sub(1, Relaxed) == 1;
        ensure!(!fails, StoreError::Failed("disk I/O error".into()));
        Ok(())
    }
}

impl Sql for FailingSql<'_> {
    fn run(&self, statement: &str, values: &[Value]) -> Result<()> {
        self.count()?;
        self.inner.run(statement, values)
    }

    fn each(&self, query: &str, values: &[Value], take: TakeRow) -> Result<()> {
        self.count()?;
        self.inner.each(query, values, take)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.count()?;
        self.inner.commit()
    }

    fn among(&self, parameter: usize) -> String {
        self.inner.among(parameter)
    }

    fn stamp(&self) -> &'static str {
        self.inner.stamp()
    }

    fn resume_numbers(&self, table: &str, last: i64) -> Result<()> {
        self.inner.resume_numbers(table, last)
    }
}
