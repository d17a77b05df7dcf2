//! An open fleet, and the transactions on it.
//!
//! [`Fleet::read`] gives its caller a [`View`], which answers questions. [`Fleet::change`] gives an
//! [`Edit`], which can also apply rules and store their results.

mod edit;
mod ledger;
mod view;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use edit::{Edit, ReferenceFile};
pub use view::{HistoryQuery, UnknownDevice, View};

use crate::clock;
use crate::model::{Change, KeySource, Moment, Now, WatcherInfo};
use crate::store::{Access, Begun, Keyring, Lease, LedgerFile, Store, Tables};
use view::Cache;

/// One connection to a fleet. Every call blocks, so asynchronous code must go through a `Worker`.
pub struct Fleet {
    store: Box<dyn Store>,
    keyring: Keyring,
    /// The database's path or URL, for messages.
    name: String,
    /// The fleet's id, which all its backups share.
    id: String,
    ledger: LedgerFile,
    cache: Cache,
}

impl Fleet {
    /// Opens the fleet in `store`. If the store has gone back to a backup, this replays the ledger,
    /// so that whatever was ended or withdrawn since stays so.
    pub(crate) fn new(
        store: Box<dyn Store>,
        keyring: Keyring,
        name: String,
        ledger: LedgerFile,
    ) -> Result<Self> {
        let mut fleet =
            Self { store, keyring, name, id: String::new(), ledger, cache: Cache::default() };
        let (id, stored, has_residue) = fleet.read(|view| {
            Ok((view.fleet_id()?, view.store.spent_keys()?, view.store.header.has_residue))
        })?;
        fleet.id = id;
        // The process that encrypted the keys was stopped before it had erased the old copies.
        if has_residue {
            fleet.scrub()?;
        }
        fleet.catch_up_with_ledger()?;
        let logged = fleet.store.logged_spent_keys(&fleet.id)?;
        if !logged.is_subset(&stored) {
            fleet.change(|edit| edit.replay_revocations(&logged))?;
        }
        Ok(fleet)
    }

    /// Runs `work` on one consistent state of the fleet.
    pub fn read<T>(&mut self, work: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.access(Access::Read, work)
    }

    /// Makes all the changes in `work`, or none. Verdicts that change as a result are logged and
    /// alerted, and a new revision tells the watchers to read the fleet again.
    pub fn change<T>(&mut self, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        let result = self.edit(true, work)?;
        self.update_logs().context("the change was made, but a restore could undo it")?;
        Ok(result)
    }

    /// Runs `work` as [`Self::change`] does, and then rolls it back.
    pub fn dry_run<T>(&mut self, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        self.edit(false, work)
    }

    /// Calls [`Self::change`], or [`Self::dry_run`] for a dry run.
    pub(crate) fn change_unless<T>(
        &mut self,
        dry_run: bool,
        work: impl FnOnce(&mut Edit) -> Result<T>,
    ) -> Result<T> {
        if dry_run { self.dry_run(work) } else { self.change(work) }
    }

    fn edit<T>(&mut self, keep: bool, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        let result = self.begin(Access::Write).and_then(|mut view| {
            let mut edit = Edit::new(&mut view);
            let result = work(&mut edit)?;
            if keep {
                edit.review()?;
                if view.store.last_entry()?.is_none() {
                    view.store.note(Change::Start)?;
                }
                view.store.raise_revision()?;
                view.store.commit()?;
            }
            Ok(result)
        });
        // The cache may hold edits that were not committed.
        self.cache = Cache::default();
        result
    }

    /// Writes a complete copy to a new file. A watcher may keep running meanwhile.
    pub fn backup(&mut self, to: &Path) -> Result<()> {
        let is_clear_by_default = self.read(|view| {
            let header = &view.store.header;
            Ok(!header.is_encrypted() && header.key_source != Some(KeySource::OptedOut))
        })?;
        ensure!(
            !is_clear_by_default,
            "{} has its keys in the clear and cannot be written, so it cannot be encrypted for a \
             backup; copy it to a disk that can be written, and back up that copy",
            self.name
        );
        self.store.backup(to)
    }

    /// Erases the old copies of keys that a change of encryption has left in the database's files.
    pub(crate) fn scrub(&mut self) -> Result<()> {
        self.store.scrub()
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    pub(crate) fn check_room_for_watcher(&mut self) -> Result<()> {
        let is_watched = self.read(|view| Ok(view.moment.is_watched()))?;
        ensure!(self.store.is_shared() || !is_watched, self.taken());
        Ok(())
    }

    pub(crate) fn lease(
        &mut self,
        watcher: &WatcherInfo,
        time: Duration,
    ) -> Result<Box<dyn Lease>> {
        self.log_spent_keys()?;
        self.store.lease(watcher, time)?.with_context(|| self.taken())
    }

    fn taken(&self) -> String {
        format!("{}: another `watch` is running on it; only PostgreSQL takes several", self.name)
    }

    /// Runs `work` in a transaction and commits it. Unlike [`Self::change`], this neither reviews
    /// verdicts nor raises the revision, so it suits the watcher's own writes.
    pub(crate) fn access<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&View) -> Result<T>,
    ) -> Result<T> {
        let view = self.begin(access)?;
        let result = work(&view)?;
        let has_new_entries = view.commit()?;
        self.mirror_if(has_new_entries);
        Ok(result)
    }

    pub(crate) fn begin(&mut self, access: Access) -> Result<View<'_>> {
        let Begun { sql, steady_ms, watchers, mark } = self.store.begin(access)?;
        let store = Tables::new(sql, mark, steady_ms, &self.keyring)?;
        self.cache.keep_if_at(mark.connection, store.header.revision);
        let now = Now { calendar: clock::now().calendar, steady_ms };
        let moment = Moment { now, watched_ms: store.watched_ms, watchers: watchers.into() };
        Ok(View { store, cache: &mut self.cache, moment })
    }
}
