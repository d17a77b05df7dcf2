//! An open fleet, and the transactions on it.
//!
//! [`Fleet::read`] gives its caller a [`View`], which answers questions. [`Fleet::change`] gives an
//! [`Edit`], which can also apply rules and store their results.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::clock;
use super::edit::Edit;
use super::model::{Change, KeySource, Moment, Now, WatcherInfo};
use super::store::{Access, Begun, Keyring, Lease, LedgerFile, LedgerLine, Store, Tables};
use super::view::{Cache, View};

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
    pub(super) fn new(
        store: Box<dyn Store>,
        keyring: Keyring,
        name: String,
        ledger: LedgerFile,
    ) -> Result<Self> {
        let (id, cache) = Default::default();
        let mut fleet = Self { store, keyring, name, id, ledger, cache };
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
            fleet.change(|edit| edit.keep_revocations(&logged))?;
        }
        Ok(fleet)
    }

    /// Replays the entries that the ledger's file has and the database lacks.
    fn catch_up_with_ledger(&mut self) -> Result<()> {
        let last = match self.ledger.last_id() {
            // Several users may share a server's key file, so the ledger beside it may be
            // unreadable. On a server that file is only a second line of defence.
            Err(_) if self.is_shared() => return Ok(()),
            last => last?,
        };
        if let Some(id) = last
            && self.read(|view| view.store.entry_number(&id))?.is_some()
        {
            return Ok(());
        }
        let own = self.ledger.read(&self.id)?.into_iter().filter_map(|line| match line {
            LedgerLine::Entry { entry, is_own: true } => Some(entry),
            _ => None,
        });
        let entries = Vec::from_iter(own);
        if entries.is_empty() {
            return Ok(());
        }
        let lacks_some = |view: &View| {
            let known = view.store.entry_ids()?;
            anyhow::Ok(entries.iter().any(|entry| !known.contains(&entry.id)))
        };
        if self.read(lacks_some)? {
            // Check again under the write lock, because another process may have replayed them.
            self.change(|edit| lacks_some(edit)?.then(|| edit.replay(&entries, &[])).transpose())?;
        }
        Ok(())
    }

    /// Appends the database's new entries to the ledger's file. With `is_thorough`, this compares
    /// all entries, and does not rely on the file's last line.
    pub(super) fn mirror_ledger(&mut self, is_thorough: bool) -> Result<()> {
        let mirrored = self.try_mirror_ledger(is_thorough);
        // A server's key file may be in a folder that cannot be written. A restore allows for that.
        if self.is_shared() { Ok(()) } else { mirrored }
    }

    fn try_mirror_ledger(&mut self, is_thorough: bool) -> Result<()> {
        let file = self.ledger.clone();
        let fleet = self.id.clone();
        if !is_thorough && file.last_id()? == self.read(|view| view.store.last_entry())? {
            return Ok(());
        }
        // Find out whether the file can be written before holding up any other writer.
        file.add(&fleet, &[])?;
        // The write lock keeps the lines in order, and leaves no earlier entry uncommitted.
        let View { store, .. } = self.begin(Access::Write)?;
        let last = file.last_id()?.filter(|_| !is_thorough);
        let new = match last.map(|id| store.entry_number(&id)).transpose()?.flatten() {
            Some(number) => store.entries_after(number)?,
            None => {
                let lines = file.read(&fleet)?;
                let known: HashSet<_> =
                    lines.iter().filter_map(LedgerLine::entry).map(|entry| &entry.id).collect();
                let mut entries = store.entries_after(0)?;
                entries.retain(|entry| !known.contains(&entry.id));
                entries
            }
        };
        file.add(&fleet, &new)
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

    /// Brings the ledger's file and the log of spent keys up to date with the database.
    pub(super) fn update_logs(&mut self) -> Result<()> {
        self.mirror_ledger(false)?;
        self.log_spent_keys()
    }

    /// Runs `work` as [`Self::change`] does, and then rolls it back.
    pub fn rehearse<T>(&mut self, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        self.edit(false, work)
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

    /// Whether the first release posted this fleet's alerts, to a receiver that may still be there.
    pub fn had_first_webhook(&mut self) -> Result<bool> {
        self.read(|view| Ok(view.store.header.had_first_webhook))
    }

    /// Erases the old copies of keys that a change of encryption has left in the database's files.
    pub(super) fn scrub(&mut self) -> Result<()> {
        self.store.scrub()
    }

    /// Adds the revoked and replaced keys to the store's log of them, which a restore leaves alone.
    pub(super) fn log_spent_keys(&mut self) -> Result<()> {
        let stored = self.read(|view| view.store.spent_keys())?;
        let new = &stored - &self.store.logged_spent_keys(&self.id)?;
        if new.is_empty() { Ok(()) } else { self.store.log_spent_keys(&self.id, &new) }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Fails if the store cannot take one more watcher.
    pub(super) fn check_room_for_watcher(&mut self) -> Result<()> {
        let is_watched = self.read(|view| Ok(view.moment.is_watched()))?;
        ensure!(self.store.is_shared() || !is_watched, self.taken());
        Ok(())
    }

    /// Takes a lease for a watcher. Fails if the store cannot take one more.
    pub(super) fn lease(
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
    pub(super) fn access<T>(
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

    /// Mirrors the ledger after a commit. A failure is ignored, or the caller would repeat a change
    /// that is already committed. The watcher's next tick tries again, and reports the cause.
    pub(super) fn mirror_if(&mut self, has_new_entries: bool) {
        if has_new_entries {
            let _ = self.mirror_ledger(false);
        }
    }

    pub(super) fn begin(&mut self, access: Access) -> Result<View<'_>> {
        let Begun { sql, steady_ms, watchers, mark } = self.store.begin(access)?;
        let store = Tables::new(sql, mark, steady_ms, &self.keyring)?;
        self.cache.keep_if_at(mark.connection, store.header.revision);
        let now = Now { calendar: clock::now().calendar, steady_ms };
        let moment = Moment { now, watched_ms: store.watched_ms, watchers: watchers.into() };
        Ok(View { store, cache: &mut self.cache, moment })
    }
}
