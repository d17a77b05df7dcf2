//! Goes back to a backup, without trusting anything again that has lost its trust since.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::database::{Database, Place};
use super::edit::Edit;
use super::model::{DeviceState, Filter, Release};
use super::store::sqlite::{self, Purpose, Staged};
use super::store::{KeyDigest, Sql, StoreError, copy};
use super::view::View;

/// What a restore did.
#[derive(Default)]
pub struct Restored {
    /// The devices that the fleet now has.
    pub devices: usize,
    /// Those of them whose keys were revoked or replaced after the backup.
    pub revoked: usize,
    /// Those of them that have findings from after the backup.
    pub with_findings: usize,
    /// The releases that were retired after the backup.
    pub retired: usize,
    /// Where the database that it replaced is kept.
    pub old: Option<PathBuf>,
    /// Why that could not be read, if it could not. Its revocations are kept even so.
    pub unreadable: Option<String>,
}

/// What the database that is being replaced has against devices and releases.
#[derive(Default)]
struct Distrust {
    spent: BTreeSet<KeyDigest>,
    with_findings: Vec<DeviceState>,
    retired: Vec<Release>,
}

impl Database {
    /// Replaces the fleet, which may be damaged or missing, with a copy of `backup`.
    ///
    /// If there is a key file, the keys end up encrypted under its first key.
    pub fn restore(&self, backup: &Path) -> Result<Restored> {
        let mut restored = Restored::default();
        let revoked_before = match &self.place {
            Place::File(path) => self.restore_file(backup, path, &mut restored)?,
            Place::Server(_) => self.restore_on_server(backup, &mut restored)?,
        };
        // This also takes in the revocations that were logged beside the database.
        let mut fleet = self.open()?;
        fleet.log_spent_keys()?;
        let (devices, revoked) = fleet.read(count)?;
        Ok(Restored { devices, revoked: revoked - revoked_before, ..restored })
    }

    fn restore_file(&self, backup: &Path, path: &Path, restored: &mut Restored) -> Result<usize> {
        let staged = Staged::new(backup, path)?;
        let read = || self.open_with(self.keyring().taking_clear())?.read(Distrust::of);
        let distrust = match path.exists().then(read).transpose() {
            Ok(distrust) => distrust.unwrap_or_default(),
            Err(error) => match error.downcast_ref() {
                Some(StoreError::TooNew(_) | StoreError::WrongKey(_)) => return Err(error),
                _ => {
                    restored.unreadable = Some(format!("{error:#}"));
                    Distrust::default()
                }
            },
        };
        let revoked_before = self.prepare(&staged, backup, distrust, restored)?;
        restored.old = staged.install("replaced")?;
        Ok(revoked_before)
    }

    /// Nothing else can write from when the old fleet is read until the new one is in its place.
    fn restore_on_server(&self, backup: &Path, restored: &mut Restored) -> Result<usize> {
        let (folder, mut revoked_before) = (tempfile::tempdir()?, 0);
        let staged = Staged::new(backup, &folder.path().join("fleet.db"))?;
        let mut install = |distrust: Distrust, restored: &mut Restored, to: &dyn Sql| {
            revoked_before = self.prepare(&staged, backup, distrust, restored)?;
            self.at(&staged).open()?.read(|from| copy::replace_all(from.store.sql()?, to).map(drop))
        };
        if !self.make(&mut |to| install(Distrust::default(), restored, to))? {
            self.open()?.change(|edit| {
                ensure!(
                    !edit.moment.is_watched(),
                    "{self}: a watcher is running on it; stop that first"
                );
                let sql = edit.store.sql()?;
                let old = sqlite::free_name("fleet.db".as_ref(), "replaced");
                sqlite::create(&old, Purpose::Backup, &mut |to| {
                    copy::replace_all(sql, to).map(drop)
                })?;
                install(Distrust::of(edit)?, restored, sql)
                    .inspect_err(|_| _ = std::fs::remove_file(&old))?;
                restored.old = Some(old);
                // The rows are the backup's now.
                edit.view.cache.policy.take();
                Ok(())
            })?;
        }
        Ok(revoked_before)
    }

    fn at(&self, staged: &Staged) -> Self {
        self.with_file(staged.path())
    }

    /// Makes the staged copy fit to be installed. Returns how many devices were revoked in it before.
    fn prepare(
        &self,
        staged: &Staged,
        backup: &Path,
        distrust: Distrust,
        restored: &mut Restored,
    ) -> Result<usize> {
        let fleet = self.at(staged).open_with(self.keyring().taking_clear());
        let mut fleet = fleet.with_context(|| backup.display().to_string())?;
        let revoked = fleet.change(|edit| {
            let (_, revoked) = count(edit)?;
            distrust.keep(edit, restored)?;
            self.encrypt_restored(edit)?;
            Ok(revoked)
        })?;
        fleet.scrub().map(|()| revoked)
    }
}

/// All devices, and the revoked ones.
fn count(view: &View) -> Result<(usize, usize)> {
    let (numbers, mut revoked) = (view.store.device_numbers()?, 0);
    view.store.for_devices(&numbers, |devices| {
        revoked += devices.iter().filter(|device| device.revoked).count();
        Ok(())
    })?;
    Ok((numbers.len(), revoked))
}

impl Distrust {
    fn of(view: &View) -> Result<Self> {
        let (_, numbers) = view.survey(&Filter { findings: true, ..Filter::default() })?;
        let mut retired = view.policy()?.releases.clone();
        retired.retain(|release| release.retired.is_some());
        Ok(Self {
            spent: view.store.spent_keys()?,
            with_findings: view.store.devices(&numbers)?,
            retired,
        })
    }

    fn keep(self, edit: &mut Edit, restored: &mut Restored) -> Result<()> {
        edit.keep_revocations(&self.spent)?;
        for Release { id, retired, .. } in self.retired {
            let is_in_use = edit.policy()?.release(&id).is_some_and(|old| old.retired.is_none());
            if let Some(time) = retired.filter(|_| is_in_use) {
                edit.edit_policy(|policy| policy.retire(&id, time))?;
                restored.retired += 1;
            }
        }
        for later in self.with_findings {
            if let Some(device) = edit.find_device(&later.id)? {
                let kept = edit.update(&device, |device, policy| {
                    device.keep_findings(policy, later.findings)
                })?;
                restored.with_findings += kept.alerts.len();
            }
        }
        Ok(())
    }
}
