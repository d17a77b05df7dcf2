//! An open fleet, and the transactions on it.

use std::cell::OnceCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::clock;
use super::edit::Edit;
use super::model::{DeviceStatus, Outcome, Policy};
use super::rules::Run;
use super::store::sqlite::Sqlite;
use super::store::{Access, Lease, Select, Store};
use super::view::View;

/// How often [`Fleet::recheck`] looks for the watcher's result.
const RECHECK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One connection to a fleet.
pub struct Fleet {
    store: Box<dyn Store>,
    /// What messages call the store.
    name: String,
    /// The policy is kept from one transaction to the next, while the revision stays this one.
    revision: Option<i64>,
    policy: OnceCell<Policy>,
}

impl Fleet {
    /// The fleet in any store, which messages call `name`.
    pub fn new(store: Box<dyn Store>, name: String) -> Self {
        Self { store, name, revision: None, policy: OnceCell::new() }
    }

    /// The fleet in an SQLite file.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(Box::new(Sqlite::open(path)?), path.display().to_string()))
    }

    /// The same, after making the file if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self::new(Box::new(Sqlite::create(path)?), path.display().to_string()))
    }

    /// Asks questions of one consistent state.
    pub fn read<T>(&mut self, work: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let is_watched = self.store.is_watched()?;
        self.transact(Access::Read, is_watched, |view| work(view))
    }

    /// Makes all of these changes or none. Verdicts that they alter are announced, and the watcher learns of them.
    pub fn change<T>(&mut self, work: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        let result = self.transact(Access::Write, false, |view| {
            let result = work(&mut Edit(view))?;
            view.store.set_revision(view.header.revision + 1)?;
            for device in view.store.devices(Select::All)? {
                view.apply(&device, |device, policy| {
                    device.review(policy);
                    Ok(())
                })?;
            }
            Ok(result)
        });
        // The kept policy may have edits that were not committed.
        self.revision = None;
        result
    }

    /// Has the running watcher make a full pass over the device with this id, and waits for the result.
    pub fn recheck(&mut self, id: &str, timeout: Duration) -> Result<DeviceStatus> {
        let (name, start, mut asked) = (self.name.clone(), Instant::now(), None);
        loop {
            let status = self.read(|view| {
                let device = view.device(id)?;
                ensure!(
                    view.header.run.is_some(),
                    "no watcher is running on {name}; start `watch`"
                );
                ensure!(!device.revoked, "the key of {} is revoked; see `device rekey`", device.id);
                let attempt = device.last_attempt.zip(asked);
                let is_done = attempt.is_some_and(|(attempt, asked)| attempt.rechecks >= asked);
                is_done.then(|| view.device_status(device)).transpose()
            })?;
            if let Some(status) = status {
                return Ok(status);
            }
            if asked.is_none() {
                let ask =
                    |edit: &mut Edit| edit.update(&edit.device(id)?, |t| t.device.rechecks += 1);
                asked = Some(self.change(ask)?.rechecks);
            }
            ensure!(
                start.elapsed() < timeout,
                "the watcher has not recorded the pass yet; see its log"
            );
            std::thread::sleep(RECHECK_POLL_INTERVAL);
        }
    }

    /// Writes a whole copy to a new file, even while the fleet is being watched.
    pub fn backup(&self, to: &Path) -> Result<()> {
        self.store.backup(to)
    }

    /// Takes in outcomes, in order, and returns the status of each device whose verdict is news.
    pub(super) fn record(&mut self, outcomes: &[Outcome], run: Run) -> Result<Vec<DeviceStatus>> {
        self.access(Access::Write, |view| {
            let mut news = Vec::new();
            for outcome in outcomes {
                // It may have been removed meanwhile.
                if let Some(device) = view.store.devices(Select::Number(outcome.device))?.pop() {
                    let transition = view.apply(&device, |device, policy| {
                        device.record(outcome, policy, run);
                        Ok(())
                    })?;
                    news.extend(transition.news);
                }
            }
            Ok(news)
        })
    }

    pub(super) fn refuse_second_watcher(&self) -> Result<()> {
        ensure!(!self.store.is_watched()?, self.taken());
        Ok(())
    }

    pub(super) fn lease(&mut self, alerting: bool) -> Result<Lease> {
        self.store.lease(alerting)?.with_context(|| self.taken())
    }

    fn taken(&self) -> String {
        format!("{}: another `watch` is running on it", self.name)
    }

    /// For the watcher's own work, which gives no verdicts and is no command.
    pub(super) fn access<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&View) -> Result<T>,
    ) -> Result<T> {
        self.transact(access, false, |view| work(view))
    }

    fn transact<T>(
        &mut self,
        access: Access,
        is_watched: bool,
        work: impl FnOnce(&mut View) -> Result<T>,
    ) -> Result<T> {
        let store = self.store.begin(access)?;
        let mut header = store.header()?;
        header.run = header.run.filter(|_| is_watched);
        if self.revision.replace(header.revision) != Some(header.revision) {
            self.policy.take();
        }
        let mut view = View { store, header, policy: &mut self.policy, now: clock::now() };
        let result = work(&mut view)?;
        view.store.commit().map(|()| result)
    }
}
