//! Keeps the database in step with the ledger's file and the log of spent keys. Both lie outside
//! the database, so that a return to a backup leaves them alone.

use std::collections::HashSet;

use anyhow::Result;

use super::{Fleet, View};
use crate::store::{Access, LedgerLine};

impl Fleet {
    /// Replays the entries that the ledger's file has and the database lacks.
    pub(super) fn catch_up_with_ledger(&mut self) -> Result<()> {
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
    pub(crate) fn mirror_ledger(&mut self, is_thorough: bool) -> Result<()> {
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

    /// Mirrors the ledger after a commit. A failure is ignored, or the caller would repeat a change
    /// that is already committed. The watcher's next tick tries again, and reports the cause.
    pub(crate) fn mirror_if(&mut self, has_new_entries: bool) {
        if has_new_entries {
            let _ = self.mirror_ledger(false);
        }
    }

    /// Brings the ledger's file and the log of spent keys up to date with the database.
    pub(crate) fn update_logs(&mut self) -> Result<()> {
        self.mirror_ledger(false)?;
        self.log_spent_keys()
    }

    /// Adds the revoked and replaced keys to the store's log of them, which a restore leaves alone.
    pub(crate) fn log_spent_keys(&mut self) -> Result<()> {
        let stored = self.read(|view| view.store.spent_keys())?;
        let new = &stored - &self.store.logged_spent_keys(&self.id)?;
        if new.is_empty() { Ok(()) } else { self.store.log_spent_keys(&self.id, &new) }
    }
}
