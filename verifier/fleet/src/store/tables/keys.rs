//! The devices' keys and the signing key, which are encrypted unless the user has opted out.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hydra_files::key;
use hydra_files::typed::Address;
use hydra_protocol::DeviceKey;

use super::Tables;
use crate::model::{DeviceState, KeySource};
use crate::store::keyring::Cipher;
use crate::store::sql::{Json, Sql, values};
use crate::store::{KeyDigest, Keyring, StoreError, key_digest};

/// The associated data with which the signing key is encrypted.
const SIGNING: &str = "signing";

pub enum KeyUse {
    Unknown,
    /// The device with this id has the key.
    Held(String),
    /// The key was revoked or replaced.
    Spent,
}

/// Returns the associated data with which a device's key is encrypted.
fn row_of(id: &str) -> String {
    format!("device {id}")
}

pub(super) fn damaged(whose: &str) -> StoreError {
    StoreError::Damaged(format!("{whose} is damaged, or is another row's; `restore` a backup"))
}

impl Tables<'_> {
    /// Writes the header of a new fleet. Nothing reads `alerting`, but the column has no default.
    pub fn start(sql: &dyn Sql, keyring: &Keyring, signing_key: &[u8]) -> Result<()> {
        let (cipher, source) = keyring.new_cipher(&Cipher::default(), None)?;
        sql.run(
            "INSERT INTO fleet (revision, alerting, signing_key, key_check, key_source)
             VALUES (0, 0, $1, $2, $3)",
            values![cipher.seal(SIGNING, signing_key)?, &cipher.check, source.map(Json)],
        )
    }

    pub(super) fn cipher(&self) -> Result<Arc<Cipher>> {
        self.keyring.cipher(self.header.key_check.as_deref(), self.header.key_source.as_ref())
    }

    /// Returns the key file that opens the keys, or `None` if they are in the clear.
    pub fn key_file(&self) -> Result<Option<PathBuf>> {
        Ok(self.cipher()?.file.clone())
    }

    pub fn set_key_source(&mut self, source: Option<KeySource>) -> Result<()> {
        self.sql.run("UPDATE fleet SET key_source = $1", values![source.as_ref().map(Json)])?;
        self.header.key_source = source;
        Ok(())
    }

    /// Returns the key that signs attestation results, in PKCS #8.
    pub fn signing_key(&self) -> Result<Vec<u8>> {
        let stored = self.sql.value("SELECT signing_key FROM fleet", &[])?;
        Ok(self.cipher()?.open(SIGNING, stored).ok_or_else(|| damaged("the signing key"))?)
    }

    /// Adds a device that has no observations yet, and returns its new number.
    pub fn add_device(&self, device: &DeviceState, key: &DeviceKey) -> Result<i64> {
        let DeviceState { id, group, platform, generation, .. } = device;
        let address = device.address.as_ref().map(Address::to_string);
        let sealed = self.cipher()?.seal(&row_of(id), key.expose())?;
        let digest = key_digest(key.expose());
        let statement = format!(
            "INSERT INTO devices
                 (id, group_name, platform, address, generation, key, key_digest, changed)
             VALUES ($1, $2, $3, $4, $5, $6, $7, {}) RETURNING number",
            self.sql.stamp()
        );
        let values = values![id, group, platform.text(), address, generation, sealed, digest];
        self.sql.value(&statement, values)
    }

    /// Returns the keys of these devices. A damaged key is an error for its own device only.
    pub fn keys(&self, devices: &[i64]) -> Result<HashMap<i64, Result<DeviceKey, StoreError>>> {
        let query = format!(
            "SELECT number, id, key FROM devices WHERE number {} AND key IS NOT NULL",
            self.sql.among(1)
        );
        let cipher = self.cipher()?;
        let keys = self.sql.rows(&query, values![devices], |row| {
            let number = row.get()?;
            let id = row.get::<String>()?;
            let key = cipher.open(&row_of(&id), row.get()?).and_then(|key| key.try_into().ok());
            Ok((number, key.map(DeviceKey::new).ok_or_else(|| damaged(&format!("{id}'s key")))))
        });
        Ok(keys?.into_iter().collect())
    }

    /// Erases a device's key, remembers it as spent, and puts any new one in its place.
    pub fn replace_key(&self, device: &DeviceState, key: Option<&DeviceKey>) -> Result<()> {
        self.sql.run(
            "INSERT INTO spent_keys SELECT key_digest FROM devices
             WHERE number = $1 AND key IS NOT NULL ON CONFLICT DO NOTHING",
            values![device.number],
        )?;
        let key = key.map(DeviceKey::expose);
        let sealed = key.map(|key| self.cipher()?.seal(&row_of(&device.id), key)).transpose()?;
        self.sql.run(
            "UPDATE devices SET key = $1, key_digest = $2 WHERE number = $3",
            values![sealed, key.map(|key| key_digest(key)), device.number],
        )
    }

    pub fn key_use(&self, key: &DeviceKey) -> Result<KeyUse> {
        let query = "SELECT (SELECT count(*) FROM spent_keys WHERE digest = $1),
                            (SELECT id FROM devices WHERE key_digest = $1)";
        let mut uses = self.sql.rows(query, values![key_digest(key.expose())], |row| {
            Ok(match (row.get()?, row.get()?) {
                (true, _) => Some(KeyUse::Spent),
                (false, holder) => Option::map(holder, KeyUse::Held),
            })
        })?;
        Ok(uses.pop().flatten().unwrap_or(KeyUse::Unknown))
    }

    /// Returns `text` without any key that the fleet has or had. Other hex, such as digests, stays.
    pub fn hide_keys(&self, text: &str) -> Result<String> {
        key::hide(text, |key| Ok(!matches!(self.key_use(key)?, KeyUse::Unknown)))
    }

    pub fn spent_keys(&self) -> Result<BTreeSet<KeyDigest>> {
        Ok(self.sql.column("SELECT digest FROM spent_keys", &[])?.into_iter().collect())
    }

    /// Marks keys as spent, and returns the devices whose present key is spent.
    pub fn add_spent_keys(&self, keys: &BTreeSet<KeyDigest>) -> Result<Vec<i64>> {
        let values = Vec::from_iter(keys.iter().map(Into::into));
        self.sql.insert(("INSERT INTO spent_keys", "ON CONFLICT DO NOTHING"), 1, &values)?;
        self.sql.column("SELECT number FROM spent_keys JOIN devices ON key_digest = digest", &[])
    }

    /// Encrypts every key anew, under the first key of `new`. Returns how many devices have a key.
    pub fn encrypt_keys(&mut self, new: &Keyring) -> Result<usize> {
        let (cipher, source) = new.new_cipher(&*self.cipher()?, self.header.key_source.as_ref())?;
        let mut count = 0;
        self.for_devices(&self.device_numbers()?, |devices| {
            let mut keys = self.keys(&Vec::from_iter(devices.iter().map(|d| d.number)))?;
            for DeviceState { number, id, .. } in devices {
                // A damaged key stays damaged, and must not keep the others from being encrypted.
                if let Some(Ok(key)) = keys.remove(&number) {
                    let sealed = cipher.seal(&row_of(&id), key.expose())?;
                    let statement = "UPDATE devices SET key = $1 WHERE number = $2";
                    self.sql.run(statement, values![sealed, number])?;
                    count += 1;
                }
            }
            Ok(())
        })?;
        self.encrypt_secrets(&cipher)?;
        // Release 0.1.0 stored notes as they were typed, so a note may contain a key.
        let query = "SELECT number, text FROM events
                     WHERE kind IN ('ack', 'revoked') AND length(text) >= 64";
        let notes: Vec<(i64, String)> =
            self.sql.rows(query, &[], |row| Ok((row.get()?, row.get()?)))?;
        for (number, text) in notes {
            let shown = self.hide_keys(&text)?;
            if shown != text {
                let statement = "UPDATE events SET text = $1 WHERE number = $2";
                self.sql.run(statement, values![shown, number])?;
            }
        }
        self.sql.run(
            "UPDATE fleet SET signing_key = $1, key_check = $2, has_residue = 1",
            values![cipher.seal(SIGNING, &self.signing_key()?)?, &cipher.check],
        )?;
        self.header.key_check = cipher.check;
        self.set_key_source(source)?;
        Ok(count)
    }

    /// Fails unless every key can be read.
    pub fn check_keys(&self) -> Result<()> {
        self.signing_key()?;
        for numbers in self.device_numbers()?.chunks(10_000) {
            self.keys(numbers)?.into_values().try_for_each(|key| key.map(drop))?;
        }
        Ok(())
    }
}
