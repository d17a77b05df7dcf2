//! An open fleet, and the transactions on it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::clock;
use super::edit::Edit;
use super::model::{DeviceStatus, Moment, Policy, Watching};
use super::rules::{Backlog, Run};
use super::store::sqlite::Sqlite;
use super::store::{Access, KeyDigest, Lease, Select, Store, key_digest};
use super::view::View;

/// One connection to a fleet.
pub struct Fleet {
    store: Box<dyn Store>,
    /// What messages call the store.
    name: String,
    /// The policy is kept from one transaction to the next, while the revision stays this one.
    revision: Option<i64>,
    policy: OnceCell<Policy>,
}

/// The spent keys in the database, and those in the store's log of them.
struct SpentKeys {
    /// Names the fleet. All its backups have the same.
    fleet: String,
    stored: BTreeSet<KeyDigest>,
    logged: BTreeSet<KeyDigest>,
}

impl Fleet {
    /// The fleet in any store, which messages call `name`.
    ///
    /// If the store has gone back to a backup, the keys that were spent since are revoked again.
    pub fn new(store: Box<dyn Store>, name: String) -> Result<Self> {
        let mut fleet = Self { store, name, revision: None, policy: OnceCell::new() };
        let SpentKeys { stored, logged, .. } = fleet.spent_keys()?;
        if !logged.is_subset(&stored) {
            fleet.change(|edit| edit.keep_revocations(&logged))?;
        }
        Ok(fleet)
    }

    /// The fleet in an SQLite file.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(Box::new(Sqlite::open(path)?), path.display().to_string())
    }

    /// The same, after making the file if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        Self::new(Box::new(Sqlite::create(path)?), path.display().to_string())
    }

    /// Asks questions of one consistent state.
    pub fn read<T>(&mut self, work: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.access(Access::Read, work)
    }

    /// Makes all of these changes or none. Verdicts that they alter are announced, and the watcher learns of them.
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
            let result = work(&mut Edit(&mut view))?;
            if keep {
                view.store.set_revision(view.header.revision + 1)?;
                for device in view.store.devices(Select::All)? {
                    view.update(&device, |device, policy| device.review(policy))?;
                }
                view.store.commit()?;
            }
            Ok(result)
        });
        // The kept policy may have edits that were not committed.
        self.revision = None;
        result
    }

    /// Writes a whole copy to a new file, even while the fleet is being watched.
    pub fn backup(&self, to: &Path) -> Result<()> {
        self.store.backup(to)
    }

    /// Whether the first release posted this fleet's alerts, to a receiver that may still be there.
    pub fn had_first_webhook(&mut self) -> Result<bool> {
        self.read(|view| Ok(view.header.had_first_webhook))
    }

    fn spent_keys(&mut self) -> Result<SpentKeys> {
        let (signing_key, stored) =
            self.read(|view| Ok((view.store.signing_key()?, view.store.spent_keys()?)))?;
        let fleet = hex::encode(&key_digest(&signing_key)[..8]);
        Ok(SpentKeys { logged: self.store.logged_spent_keys(&fleet)?, fleet, stored })
    }

    pub(super) fn log_spent_keys(&mut self) -> Result<()> {
        let SpentKeys { fleet, stored, logged } = self.spent_keys()?;
        let new = &stored - &logged;
        if new.is_empty() { Ok(()) } else { self.store.log_spent_keys(&fleet, &new) }
    }

    /// Takes in outcomes, and returns the status of each device whose verdict is news.
    pub(super) fn record(&mut self, outcomes: &Backlog, run: Run) -> Result<Vec<DeviceStatus>> {
        let (mut view, mut news) = (self.begin(Access::Write)?, Vec::new());
        // This is how the watcher catches up, if it is behind.
        view.moment.watching = Watching::Recording(run.id);
        for outcome in outcomes.iter() {
            // It may have been removed meanwhile.
            if let Some(device) = view.store.devices(Select::Number(outcome.device))?.pop() {
                let recorded =
                    view.update(&device, |device, policy| device.record(outcome, policy, run));
                news.extend(recorded?.news);
            }
        }
        view.store.commit().map(|()| news)
    }

    pub(super) fn refuse_second_watcher(&self) -> Result<()> {
        ensure!(self.store.watcher()?.is_none(), self.taken());
        Ok(())
    }

    pub(super) fn lease(&mut self) -> Result<Box<dyn Lease>> {
        self.log_spent_keys()?;
        self.store.lease()?.with_context(|| self.taken())
    }

    fn taken(&self) -> String {
        format!("{}: another `watch` is running on it", self.name)
    }

    /// For work that changes no verdict and no enrolment.
    pub(super) fn access<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&View) -> Result<T>,
    ) -> Result<T> {
        let view = self.begin(access)?;
        let result = work(&view)?;
        view.store.commit().map(|()| result)
    }

    fn begin(&mut self, access: Access) -> Result<View<'_>> {
        let watcher = self.store.watcher()?;
        let store = self.store.begin(access)?;
        let header = store.header()?;
        let watching = match watcher.zip(header.run) {
            None => Watching::Stopped,
            Some((false, _)) => Watching::Behind,
            Some((true, run)) => Watching::Recording(run),
        };
        if self.revision.replace(header.revision) != Some(header.revision) {
            self.policy.take();
        }
        let moment = Moment { now: clock::now(), watching };
        Ok(View { store, header, policy: &mut self.policy, moment })
    }
}
