//! An open fleet, and the transactions on it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::clock;
use super::edit::Edit;
use super::model::{Moment, Now, WatcherInfo};
use super::store::{Access, Begun, Keyring, Lease, Store, Tables, key_digest};
use super::view::{Cache, View};

/// One connection to a fleet. Its calls block, so they do not belong in asynchronous code.
pub struct Fleet {
    store: Box<dyn Store>,
    keyring: Keyring,
    /// What messages call the store.
    name: String,
    /// Names the fleet itself. All its backups have the same.
    id: String,
    cache: Cache,
}

impl Fleet {
    /// The fleet in any store, which messages call `name`.
    ///
    /// If the store has gone back to a backup, the keys that were spent since are revoked again.
    pub(super) fn new(store: Box<dyn Store>, keyring: Keyring, name: String) -> Result<Self> {
        let (id, cache) = Default::default();
        let mut fleet = Self { store, keyring, name, id, cache };
        let (signing_key, stored, has_residue) = fleet.read(|View { store, .. }| {
            Ok((store.signing_key()?, store.spent_keys()?, store.header.has_residue))
        })?;
        fleet.id = hex::encode(&key_digest(&signing_key)[..8]);
        // Whatever encrypted the keys was stopped before it could do this.
        if has_residue {
            fleet.scrub()?;
        }
        let logged = fleet.store.logged_spent_keys(&fleet.id)?;
        if !logged.is_subset(&stored) {
            fleet.change(|edit| edit.keep_revocations(&logged))?;
        }
        Ok(fleet)
    }

    /// Asks questions of one consistent state.
    pub fn read<T>(&mut self, work: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.access(Access::Read, work)
    }

    /// Makes all of these changes or none. Verdicts that they alter are announced, and the watchers learn of them.
    pub fn change<T>(&mut self, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        let result = self.edit(true, work)?;
        self.log_spent_keys().context("the change was made, but a restore could undo it")?;
        Ok(result)
    }

    /// Goes through the same changes, and keeps none.
    pub fn rehearse<T>(&mut self, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        self.edit(false, work)
    }

    fn edit<T>(&mut self, keep: bool, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        let result = self.begin(Access::Write).and_then(|mut view| {
            let mut edit = Edit::new(&mut view);
            let result = work(&mut edit)?;
            if keep {
                edit.review()?;
                view.store.raise_revision()?;
                view.store.commit()?;
            }
            Ok(result)
        });
        // It may have edits that were not committed.
        self.cache = Cache::default();
        result
    }

    /// Writes a whole copy to a new file, even while the fleet is being watched.
    pub fn backup(&mut self, to: &Path) -> Result<()> {
        self.store.backup(to)
    }

    /// Whether the first release posted this fleet's alerts, to a receiver that may still be there.
    pub fn had_first_webhook(&mut self) -> Result<bool> {
        self.read(|view| Ok(view.store.header.had_first_webhook))
    }

    pub(super) fn scrub(&mut self) -> Result<()> {
        self.store.scrub()
    }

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

    /// For work that no review need follow.
    pub(super) fn access<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&View) -> Result<T>,
    ) -> Result<T> {
        let view = self.begin(access)?;
        let result = work(&view)?;
        view.store.commit().map(|()| result)
    }

    pub(super) fn begin(&mut self, access: Access) -> Result<View<'_>> {
        let Begun { sql, steady_ms, watchers, mark } = self.store.begin(access)?;
        let store = Tables::new(sql, mark, &self.keyring)?;
        self.cache.keep_if_at(mark.connection, store.header.revision);
        let now = Now { calendar: clock::now().calendar, steady_ms };
        Ok(View {
            store,
            cache: &mut self.cache,
            moment: Moment { now, watchers: watchers.into() },
        })
    }
}
