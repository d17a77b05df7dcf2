//! Encrypts a fleet's keys, changes the key that protects them, or leaves them in the clear.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Database, Place};
use crate::model::{KeySource, KeyStorage};
use crate::store::{Keyring, StoreError, key_file};
use crate::transaction::{Edit, Fleet};

impl Database {
    /// Encrypts the keys under the key file that the user names, or else under the fleet's own.
    /// Returns how many devices have a key, or `None` if the keys were under that file already.
    pub fn encrypt(&self) -> Result<Option<usize>> {
        let mut fleet = self.open_with(self.keyring().taking_clear())?;
        let in_use = fleet.key_file()?;
        if in_use.is_some() && (self.key_file.is_none() || in_use == self.key_file) {
            return Ok(None);
        }
        let count = fleet.change(|edit| {
            ensure!(
                self.key_file.is_none() || !edit.moment.is_watched(),
                "{self}: its watcher does not have this key file; stop that first"
            );
            edit.view.store.encrypt_keys(&self.keyring())
        })?;
        fleet.scrub().map(|()| Some(count))
    }

    /// Stores the keys in the clear, and keeps them so until [`Self::encrypt`] is called.
    pub fn decrypt(&self) -> Result<()> {
        ensure!(
            matches!(self.place, Place::File(_)),
            "a fleet on PostgreSQL is always encrypted, since the server is not the only reader of its files"
        );
        let mut fleet = self.open_with(self.keyring().taking_clear())?;
        fleet.change(|edit| {
            self.check_unwatched(edit)?;
            edit.view.store.encrypt_keys(&Keyring::default())
        })?;
        fleet.scrub()
    }

    /// Encrypts the keys under the first key in the file `new`. Returns how many devices have a
    /// key.
    ///
    /// The present key may be in either file, so a rotation that was cut short can be repeated. If
    /// the fleet uses its default key file, the new key is added to that file.
    pub fn rotate(&self, new: &Path) -> Result<usize> {
        let mut keyring = Keyring::new(Some(new.into()), None);
        let mut fleet = match self.open_with_own_key_file() {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::WrongKey(_))) => {
                self.open_with(keyring.clone()).or(Err(error))?
            }
            opened => {
                let mut fleet = opened?;
                if let Some(own) = self.own_key_file_in_use()
                    && fleet.key_file()?.is_some()
                {
                    own.add(key_file::read(new)?.remove(0))?;
                    keyring = self.keyring();
                }
                fleet
            }
        };
        let count = fleet.change(|edit| {
            let is_encrypted = edit.store.header.is_encrypted();
            ensure!(is_encrypted, "the fleet's keys are not encrypted; run `keys encrypt`");
            edit.view.store.encrypt_keys(&keyring)
        })?;
        fleet.scrub().map(|()| count)
    }

    /// Copies the key file, and records that the user has a copy. Returns the original's path.
    pub fn copy_key_file(&self, to: &Path) -> Result<PathBuf> {
        let mut fleet = self.open()?;
        let from =
            fleet.key_file()?.context("the fleet's keys are in the clear; it has no key file")?;
        ensure!(
            to.canonicalize().ok() != from.canonicalize().ok(),
            "{} is the key file itself; name a new file, on another disk",
            to.display()
        );
        key_file::copy(&from, to)?;
        if self.is_writable_file() {
            fleet.change(|edit| match edit.store.header.key_source.clone() {
                Some(KeySource::OwnFile { host, path, .. }) => {
                    let source = KeySource::OwnFile { host, path, is_copied: true };
                    edit.view.store.set_key_source(Some(source))
                }
                _ => Ok(()),
            })?;
        }
        Ok(from)
    }

    /// Opens the fleet. A database that was copied or moved without its key file first gets a copy
    /// of that file, so that it does not depend on its old folder.
    ///
    /// [`Self::open`] makes no such copy, or it would put a key beside every backup that is read.
    pub fn open_with_own_key_file(&self) -> Result<Fleet> {
        let mut fleet = self.open_with(self.keyring())?;
        if let Some(own) = self.own_key_file_in_use()
            && let Some(in_use) = fleet.key_file()?
            && in_use != own.path
        {
            own.make(Some(&in_use))?;
            fleet.change(|edit| edit.view.store.encrypt_keys(&self.keyring()))?;
            (self.notify)(&format!("copied the key file of {self} to {}", own.path.display()));
        }
        drop(fleet);
        self.open()
    }

    /// Encrypts the keys that an earlier release left in the clear, and keeps the record of the
    /// key file's place up to date.
    pub(crate) fn encrypt_by_default(&self, fleet: &mut Fleet) -> Result<()> {
        let Some(own) = self.own_key_file_in_use() else { return Ok(()) };
        own.hide_from_others();
        let source = fleet.read(|view| Ok(view.store.header.key_source.clone()))?;
        match fleet.key_file()? {
            Some(in_use) if in_use != own.path => (self.notify)(&format!(
                "{self} needs the key file {}; if you move the fleet, take that along as {}",
                in_use.display(),
                own.path.display()
            )),
            _ if !self.is_writable_file() => {}
            Some(_) => {
                let is_copied = match source {
                    Some(KeySource::OwnFile { path, .. }) if own.path == Path::new(&path) => {
                        return Ok(());
                    }
                    Some(KeySource::OwnFile { is_copied, .. }) => is_copied,
                    // The user has put a key file of their own making here.
                    _ => true,
                };
                fleet.change(|edit| edit.view.store.set_key_source(Some(own.source(is_copied))))?;
            }
            None if source == Some(KeySource::OptedOut) => {}
            None => {
                let encrypted = fleet.change(|edit| edit.view.store.encrypt_keys(&self.keyring()));
                encrypted.with_context(|| {
                    format!("{self} is unchanged, because its keys could not be encrypted")
                })?;
                self.announce_key_file();
                fleet.scrub()?;
            }
        }
        Ok(())
    }

    /// Encrypts the keys of a backup that is about to replace this database. The keys stay in the
    /// clear only if the user chose that for the backup, and has not encrypted the fleet since.
    pub(crate) fn encrypt_restored(&self, edit: &mut Edit) -> Result<()> {
        if self.key_file.is_none() {
            // Opening the old database also encrypts it, and `restore` keeps that file.
            let is_encrypted_now =
                matches!(self.open().and_then(|mut old| old.key_file()), Ok(Some(_)));
            if edit.store.header.key_source == Some(KeySource::OptedOut) && !is_encrypted_now {
                return Ok(());
            }
        }
        let was_clear = !edit.store.header.is_encrypted();
        edit.view.store.encrypt_keys(&self.keyring())?;
        if was_clear {
            self.announce_key_file();
        }
        Ok(())
    }
}

impl Fleet {
    /// Returns the key file that opens the fleet, or `None` if its keys are in the clear.
    pub fn key_file(&mut self) -> Result<Option<PathBuf>> {
        self.read(|view| view.store.key_file())
    }

    pub fn key_storage(&mut self) -> Result<KeyStorage> {
        self.read(|view| Ok(view.store.header.key_storage()))
    }
}
