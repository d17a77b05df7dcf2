//! Goes back to a backup, without trusting anything again that has lost its trust since.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::edit::Edit;
use super::handle::Fleet;
use super::model::{DeviceState, Release};
use super::store::sqlite::Staged;
use super::store::{KeyDigest, Select, StoreError};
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

/// Replaces the SQLite file `database`, which may be damaged or missing, with a copy of `backup`.
pub fn restore(backup: &Path, database: &Path) -> Result<Restored> {
    let (staged, mut restored) = (Staged::new(backup, database)?, Restored::default());
    let distrust = match database.exists().then(|| Distrust::of(database)) {
        Some(Err(error)) if matches!(error.downcast_ref(), Some(StoreError::TooNew(_))) => {
            return Err(error);
        }
        Some(Err(error)) => {
            restored.unreadable = Some(format!("{error:#}"));
            Distrust::default()
        }
        read => read.transpose()?.unwrap_or_default(),
    };
    let revoked_before = Fleet::open(&staged.path())?.change(|edit| {
        let (_, revoked) = count(edit)?;
        distrust.keep(edit, &mut restored).map(|()| revoked)
    })?;
    restored.old = staged.install("replaced")?;

    // This also takes in the revocations that were logged beside the database.
    let mut fleet = Fleet::open(database)?;
    fleet.log_spent_keys()?;
    let (devices, revoked) = fleet.read(count)?;
    Ok(Restored { devices, revoked: revoked - revoked_before, ..restored })
}

/// All devices, and the revoked ones.
fn count(view: &View) -> Result<(usize, usize)> {
    let devices = view.store.devices(Select::All)?;
    Ok((devices.len(), devices.iter().filter(|device| device.revoked).count()))
}

impl Distrust {
    fn of(database: &Path) -> Result<Self> {
        Fleet::open(database)?.read(|view| {
            let (mut with_findings, mut retired) =
                (view.store.devices(Select::All)?, view.policy()?.releases.clone());
            with_findings.retain(|device| !device.findings.is_empty());
            retired.retain(|release| release.retired.is_some());
            Ok(Self { spent: view.store.spent_keys()?, with_findings, retired })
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
