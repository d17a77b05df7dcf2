//! Moves a whole fleet from one database to another.

use anyhow::{Result, ensure};

use super::{Database, Place};
use crate::model::KeySource;
use crate::store::{Sql, copy};

pub struct Migrated {
    pub devices: usize,
    /// The number of rows. Each was read back from the copy and compared.
    pub rows: u64,
    /// Whether the keys are encrypted in the copy, but still in the clear in the original.
    pub original_is_clear: bool,
}

impl Database {
    /// Copies the fleet to a place that has none, completely or not at all. The original stays as
    /// it is. No key reaches `to` in the clear, unless the user has opted out and names no key
    /// file.
    pub fn migrate(&self, to: &Self) -> Result<Migrated> {
        let mut from = self.open_with(self.keyring().taking_clear())?;
        let is_taken = || format!("{to}: something is there already; migrate to a new database");
        // A copy onto itself would wait for its own lock.
        ensure!(self.to_string() != to.to_string(), is_taken());
        from.dry_run(|edit| {
            self.check_unwatched(edit)?;
            let has_opted_out = edit.store.header.key_source == Some(KeySource::OptedOut);
            let encrypts = to.key_file.is_some() || !has_opted_out;
            let original_is_clear = encrypts && !edit.store.header.is_encrypted();
            edit.store.check_keys()?;
            ensure!(!matches!(&to.place, Place::File(path) if path.exists()), is_taken());
            if encrypts {
                edit.view.store.encrypt_keys(&to.keyring())?;
            }
            let source = edit.store.sql()?;
            let mut rows = 0;
            let mut fill = |sql: &dyn Sql| copy::replace_all(source, sql).map(|all| rows = all);
            ensure!(to.make(&mut fill)?, is_taken());
            if encrypts {
                to.announce_key_file();
            }
            Ok(Migrated { devices: edit.store.device_numbers()?.len(), rows, original_is_clear })
        })
    }
}
