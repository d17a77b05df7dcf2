//! Goes back to a backup, without reviving anything that was ended or withdrawn since.
//!
//! The ledger lists those changes. A restore reads it both from the database that is being replaced
//! and from the ledger's file, so either may be lost.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::replay::Replayed;
use super::{Database, Place};
use crate::model::{AlertFilter, AlertState, Change, LedgerEntry, RolloutState, StoredSecret};
use crate::store::sqlite::{self, Purpose, Staged};
use crate::store::{LedgerLine, Sql, StoreError, copy, postgres};
use crate::transaction::{Fleet, View};

#[derive(Default)]
pub struct Restored {
    pub devices: usize,
    /// What was carried over from after the backup.
    pub kept: Replayed,
    /// Where the replaced database is kept.
    pub old: Option<PathBuf>,
    /// The schema in which a server keeps the old database, if that was too damaged to be copied.
    pub old_schema: Option<String>,
    pub unreadable: Option<String>,
    /// The path of the ledger's file, if some changes since the backup may be unknown.
    pub incomplete_ledger: Option<PathBuf>,
}

/// What the database that is being replaced knows of the time since the backup.
#[derive(Default)]
struct SinceBackup {
    entries: Vec<LedgerEntry>,
    /// Changes that the old database's state shows, and that may have no ledger entries.
    others: Vec<Change>,
    /// Whether the old database descends from the backup, so that no change is missing.
    is_complete: bool,
}

impl Database {
    /// Replaces the fleet, which may be damaged or missing, with a copy of `backup`.
    ///
    /// If there is a key file, the keys end up encrypted under its first key.
    pub fn restore(&self, backup: &Path) -> Result<Restored> {
        let mut restored = Restored::default();
        match &self.place {
            Place::File(path) => self.restore_file(backup, path, &mut restored)?,
            Place::Server(server) => self.restore_on_server(backup, server, &mut restored)?,
        }
        // Opening the fleet also applies the revocations that were logged beside the database.
        let mut fleet = self.open()?;
        fleet.mirror_ledger(true)?;
        fleet.log_spent_keys()?;
        restored.devices = fleet.read(|view| view.store.device_numbers())?.len();
        Ok(restored)
    }

    fn restore_file(&self, backup: &Path, path: &Path, restored: &mut Restored) -> Result<()> {
        let staged = Staged::new(backup, path)?;
        let mut copy = self.open_staged(&staged, backup)?;
        let mut later = SinceBackup::default();
        if path.exists() {
            let old = self.open_with(self.keyring().taking_clear());
            match old.and_then(|mut old| old.read(|old| SinceBackup::read(old, &mut copy))) {
                Ok(read) => later = read,
                Err(error) => restored.unreadable = Some(as_damage(error)?),
            }
        }
        self.prepare(copy, later, restored)?;
        restored.old = staged.install("replaced")?;
        Ok(())
    }

    /// Restores into PostgreSQL. No other writer can run between the reading of the old fleet and
    /// the installation of the new one.
    fn restore_on_server(
        &self,
        backup: &Path,
        server: &postgres::Server,
        restored: &mut Restored,
    ) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let staged = Staged::new(backup, &folder.path().join("fleet.db"))?;
        let install = |later: SinceBackup, restored: &mut Restored, to: &dyn Sql| {
            self.prepare(self.open_staged(&staged, backup)?, later, restored)?;
            let mut prepared = self.with_file(staged.path()).open()?;
            prepared.read(|from| copy::replace_all(from.store.sql()?, to).map(drop))
        };
        let install_anew = |restored: &mut Restored| {
            self.make(&mut |to| install(SinceBackup::default(), restored, to))
        };
        if install_anew(restored)? {
            return Ok(());
        }
        // Open the backup first, so that its faults are not mistaken for damage to the old
        // database.
        let mut copy = self.open_staged(&staged, backup)?;
        let read_all = |old: &View| {
            SinceBackup::read(old, &mut copy)?;
            copy::read_all(old.store.sql()?)
        };
        let readable = self.open().and_then(|mut old| old.read(read_all).map(|()| old));
        let mut old = match readable {
            Ok(old) => old,
            Err(error) => {
                drop(copy);
                restored.unreadable = Some(as_damage(error)?);
                restored.old_schema = Some(postgres::set_aside(server)?);
                ensure!(install_anew(restored)?, "{self}: another fleet was made there meanwhile");
                return Ok(());
            }
        };
        old.change(|edit| {
            self.check_unwatched(edit)?;
            let later = SinceBackup::read(edit, &mut copy)?;
            drop(copy);
            let sql = edit.store.sql()?;
            let old = sqlite::free_name("fleet.db".as_ref(), "replaced");
            sqlite::create(&old, Purpose::Backup, &mut |to| copy::replace_all(sql, to).map(drop))?;
            install(later, restored, sql).inspect_err(|_| _ = std::fs::remove_file(&old))?;
            restored.old = Some(old);
            // The rows are the backup's now, so the cached policy is stale.
            edit.view.cache.policy.take();
            Ok(())
        })
    }

    fn open_staged(&self, staged: &Staged, backup: &Path) -> Result<Fleet> {
        let fleet = self.with_file(staged.path()).open_with(self.keyring().taking_clear());
        fleet.with_context(|| backup.display().to_string())
    }

    /// Replays the later changes in the staged copy of the backup, and encrypts its keys.
    fn prepare(&self, mut copy: Fleet, later: SinceBackup, restored: &mut Restored) -> Result<()> {
        let file = self.ledger_file();
        copy.change(|edit| {
            let lines = file.read(&edit.fleet_id()?)?;
            // Other hosts can change a server's database, so this host's file may lack entries.
            let is_complete = later.is_complete
                || (matches!(self.place, Place::File(_))
                    && covers(&lines, edit.store.last_entry()?));
            let mirrored = lines.iter().filter_map(LedgerLine::entry).cloned();
            let mut entries = Vec::from_iter(mirrored.chain(later.entries));
            if !is_complete {
                entries.push(LedgerEntry::new(Change::Gap)?);
            }
            restored.kept = edit.replay(&entries, &later.others)?;
            restored.incomplete_ledger = restored.kept.has_gap.then(|| file.path().into());
            self.encrypt_restored(edit)
        })?;
        copy.scrub()
    }
}

impl Fleet {
    /// Lets the watcher deliver the secrets that a restore has held back. Returns their number.
    pub fn release_held_secrets(&mut self) -> Result<usize> {
        self.change(|edit| edit.store.hold_secrets(false))
    }
}

/// Returns the text of an error that means damage. Any other error is passed on, and stops the
/// restore.
fn as_damage(error: anyhow::Error) -> Result<String> {
    use StoreError::{TooNew, Unreachable, WrongKey};
    match error.downcast_ref() {
        Some(TooNew(_) | WrongKey(_) | Unreachable(_)) => Err(error),
        _ => Ok(format!("{error:#}")),
    }
}

/// Returns whether the ledger's file has the backup's `last` entry, and no damaged line after it.
fn covers(lines: &[LedgerLine], last: Option<String>) -> bool {
    let mut whole = lines.iter().rev().map_while(LedgerLine::entry);
    last.is_some_and(|last| whole.any(|entry| entry.id == last))
}

impl SinceBackup {
    fn read(old: &View, backup: &mut Fleet) -> Result<Self> {
        backup.read(|backup| {
            let mut later = Self { others: distrusted(old)?, ..Self::default() };
            if old.fleet_id()? != backup.fleet_id()? {
                return Ok(later);
            }
            later.entries = old.store.entries_after(0)?;
            later.others.extend(ended_alerts(old, backup)?);
            match backup.store.last_entry()? {
                Some(last) => later.is_complete = old.store.entry_number(&last)?.is_some(),
                // The backup is from an earlier release, which kept no ledger.
                None if old.store.header.revision >= backup.store.header.revision => {
                    later.others.extend(withdrawals(old, backup)?);
                    later.is_complete = true;
                }
                None => {}
            }
            Ok(later)
        })
    }
}

/// Returns a database's spent keys, retired releases and open findings, as changes.
fn distrusted(old: &View) -> Result<Vec<Change>> {
    let mut changes = Vec::from_iter(old.store.spent_keys()?.into_iter().map(Change::KeySpent));
    for release in old.policy()?.releases.values().filter(|release| release.retired.is_some()) {
        changes.push(Change::Retirement { release: release.id.clone(), since: release.retired });
    }
    for device in old.store.devices(&old.store.devices_with_findings()?)? {
        changes.push(Change::Found { device: device.id, findings: device.findings });
    }
    Ok(changes)
}

/// Returns the alerts that are waiting in the backup, but have ended since.
fn ended_alerts(old: &View, backup: &View) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    let waiting = backup.alerts(&AlertFilter::waiting())?;
    let ids: HashSet<_> = waiting.iter().map(|alert| &alert.id).collect();
    if let Some(since) = waiting.iter().map(|alert| alert.time).min() {
        for alert in old.alerts(&AlertFilter { since: Some(since), ..AlertFilter::default() })? {
            if alert.state != AlertState::Waiting && ids.contains(&alert.id) {
                changes.push(Change::AlertEnded { alert: alert.id, state: alert.state });
            }
        }
    }
    Ok(changes)
}

/// Finds what was withdrawn since the backup by comparing the two databases, without a ledger.
fn withdrawals(old: &View, backup: &View) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for (assignee, release) in &old.policy()?.withdrawn {
        let assignee = old.store.named(assignee)?;
        changes.push(Change::Assignment { release: release.clone(), assignee, is_withdrawn: true });
    }
    let stopped = old.store.rollouts()?.into_iter().filter(|r| r.state != RolloutState::Running);
    changes.extend(stopped.map(|rollout| Change::RolloutStopped(rollout.into())));

    let value = |kept: &StoredSecret| kept.secret.as_ref().map(|secret| secret.expose().to_vec());
    for then in backup.store.devices(&backup.store.device_numbers()?)? {
        let Some(now) = old.find_device(&then.id)? else {
            changes.push(Change::DeviceRemoved { device: then.id });
            continue;
        };
        if now.findings.is_empty() && !then.findings.is_empty() {
            let cursor = old.store.cursor(now.number)?;
            changes.push(Change::Acknowledged { device: now.id.clone(), cursor });
        }
        let current = old.store.secrets_of(&now)?;
        for kept in backup.store.secrets_of(&then)? {
            if !current.iter().any(|now| now.item == kept.item && value(now) == value(&kept)) {
                changes.push(Change::SecretWithdrawn {
                    device: then.id.clone(),
                    pd: kept.item.pd().into(),
                    name: kept.item.name().into(),
                });
            }
        }
    }
    Ok(changes)
}
