//! The rows of `ledger`, which lists the changes that a restore must not undo. The code that makes
//! such a change adds its entry in the same transaction.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::Tables;
use crate::model::{Assignee, Change, DeviceState, LedgerEntry, NamedAssignee, Policy, Time};
use crate::store::sql::{Json, values};

impl Tables<'_> {
    /// Adds an entry for a change that is being made.
    pub fn note(&self, change: Change) -> Result<()> {
        if self.is_replaying.get() {
            return Ok(());
        }
        self.add_entry(&LedgerEntry::new(change)?)
    }

    /// Adds an entry that already has an id.
    pub fn add_entry(&self, entry: &LedgerEntry) -> Result<()> {
        self.has_new_entries.set(true);
        let statement = "INSERT INTO ledger (id, entry) VALUES ($1, $2)";
        self.sql.run(statement, values![&entry.id, Json(&entry.change)])
    }

    pub fn has_new_entries(&self) -> bool {
        self.has_new_entries.get()
    }

    /// Sets whether changes are being replayed. Replayed changes get no entries: they have theirs.
    pub fn set_replaying(&self, is_replaying: bool) {
        self.is_replaying.set(is_replaying);
    }

    pub fn last_entry(&self) -> Result<Option<String>> {
        Ok(self.sql.column("SELECT id FROM ledger ORDER BY number DESC LIMIT 1", &[])?.pop())
    }

    /// Returns the number of the entry with this id. Later entries have higher numbers.
    pub fn entry_number(&self, id: &str) -> Result<Option<i64>> {
        Ok(self.sql.column("SELECT number FROM ledger WHERE id = $1", values![id])?.pop())
    }

    pub fn entry_ids(&self) -> Result<HashSet<String>> {
        Ok(self.sql.column("SELECT id FROM ledger", &[])?.into_iter().collect())
    }

    /// Returns the entries after the one with this number, in order. Zero gives all.
    pub fn entries_after(&self, number: i64) -> Result<Vec<LedgerEntry>> {
        let query = "SELECT id, entry FROM ledger WHERE number > $1 ORDER BY number";
        self.sql.rows(query, values![number], |row| {
            Ok(LedgerEntry { id: row.get()?, change: row.json()? })
        })
    }

    /// Returns when each release was retired, if that is the last that the ledger says of it.
    pub fn logged_retirements(&self) -> Result<HashMap<String, Time>> {
        let query = "SELECT entry FROM ledger WHERE entry LIKE $1 OR entry LIKE $2 ORDER BY number";
        let [retired, forgotten] =
            ["retirement", "release_forgotten"].map(|k| format!(r#"{{"{k}":%"#));
        let mut retirements = HashMap::new();
        for change in self.sql.rows(query, values![retired, forgotten], |row| row.json())? {
            match change {
                Change::Retirement { release, since: Some(since) } => {
                    retirements.insert(release, since);
                }
                Change::Retirement { release, .. } | Change::ReleaseForgotten { release } => {
                    retirements.remove(&release);
                }
                _ => {}
            }
        }
        Ok(retirements)
    }

    pub(super) fn device_id(&self, number: i64) -> Result<String> {
        self.sql.value("SELECT id FROM devices WHERE number = $1", values![number])
    }

    /// Returns an assignee as the ledger names it: a device goes by its id there.
    pub fn named(&self, assignee: &Assignee) -> Result<NamedAssignee> {
        Ok(match assignee {
            Assignee::Device(number) => NamedAssignee::Device(self.device_id(*number)?),
            Assignee::Group(name) => NamedAssignee::Group(name.clone()),
        })
    }

    /// Notes changes to a device's key and its findings. The row must still have the old key.
    pub(super) fn note_device(&self, old: &DeviceState, new: &DeviceState) -> Result<()> {
        if !old.revoked && (new.revoked || new.generation != old.generation) {
            let query = "SELECT key_digest FROM devices WHERE number = $1";
            self.note(Change::KeySpent(self.sql.value(query, values![old.number])?))?;
        }
        if old.findings == new.findings {
            return Ok(());
        }
        let device = new.id.clone();
        self.note(if new.findings.is_empty() {
            Change::Acknowledged { device, cursor: self.cursor(new.number)? }
        } else {
            Change::Found { device, findings: new.findings.clone() }
        })
    }

    /// Notes the releases that were removed, and the assignments that have gone or come back.
    pub(super) fn note_policy(&self, old: &Policy, new: &Policy) -> Result<()> {
        for release in old.releases.values().filter(|release| new.release(&release.id).is_none()) {
            let since: Time = release.retired.unwrap_or(release.added);
            self.note(Change::Retirement { release: release.id.clone(), since: Some(since) })?;
            self.note(Change::ReleaseForgotten { release: release.id.clone() })?;
        }
        for pair @ (assignee, release) in old.withdrawn.symmetric_difference(&new.withdrawn) {
            self.note(Change::Assignment {
                release: release.clone(),
                assignee: self.named(assignee)?,
                is_withdrawn: new.withdrawn.contains(pair),
            })?;
        }
        Ok(())
    }
}
