//! Encrypts a fleet's keys, or does so again under another key.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::database::Database;
use super::edit::Edit;
use super::store::{Keyring, StoreError};

impl Database {
    /// Encrypts keys that are in the clear, under the key file. Returns how many devices have one,
    /// or `None` if they were encrypted already.
    pub fn encrypt(&self) -> Result<Option<usize>> {
        self.key_file.as_ref().context("give --key-file; `keys new FILE` makes one")?;
        let mut fleet = self.open_with(self.keyring().taking_clear())?;
        if fleet.read(|view| Ok(view.store.header.is_encrypted()))? {
            return Ok(None);
        }
        let count = fleet.change(|edit| {
            ensure!(
                !edit.moment.is_watched(),
                "{self}: its watcher has no key file; stop that first"
            );
            edit.view.store.encrypt_keys(&self.keyring())
        })?;
        fleet.scrub().map(|()| Some(count))
    }

    /// Encrypts the keys of a backup that is about to take this database's place.
    pub(super) fn encrypt_restored(&self, edit: &mut Edit) -> Result<()> {
        if self.key_file.is_some() {
            edit.view.store.encrypt_keys(&self.keyring())?;
        }
        Ok(())
    }

    /// Encrypts them under the first key in the file `new`. Returns how many devices have one.
    ///
    /// The present key may be in either file, so a rotation that was cut short can be repeated.
    pub fn rotate(&self, new: &Path) -> Result<usize> {
        let new = Keyring::new(Some(new.into()));
        let mut fleet = match self.open() {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::WrongKey(_))) => {
                self.open_with(new.clone()).or(Err(error))
            }
            opened => opened,
        }?;
        let count = fleet.change(|edit| {
            ensure!(
                edit.store.header.is_encrypted(),
                "the fleet's keys are not encrypted; run `keys encrypt`"
            );
            edit.view.store.encrypt_keys(&new)
        })?;
        fleet.scrub().map(|()| count)
    }
}
