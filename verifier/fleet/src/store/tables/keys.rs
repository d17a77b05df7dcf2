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
use crate::store::sql::{Json, Sql, malformed, values};
use crate::store::{KeyDigest, Keyring, StoreError, key_digest};

/// The associated data with which the signing key is encrypted.
const SIGNING: &str = "signing";

const DIGESTS_PER_QUERY: usize = 64;

#[derive(Clone)]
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

    /// Adds devices that have no observations yet, and returns them with their new numbers.
    pub fn add_devices(&self, new: Vec<(DeviceState, &DeviceKey)>) -> Result<Vec<DeviceState>> {
        let cipher = self.cipher()?;
        let stamp: i64 = self.sql.value(&format!("SELECT {}", self.sql.stamp()), &[])?;
        let mut all = Vec::new();
        for (device, key) in &new {
            let DeviceState { id, group, platform, generation, .. } = device;
            let address = device.address.as_ref().map(Address::to_string);
            let sealed = cipher.seal(&row_of(id), key.expose())?;
            let digest = key_digest(key.expose());
            all.extend_from_slice(values![
                id,
                group,
                platform.text(),
                address,
                generation,
                sealed,
                digest,
                stamp
            ]);
        }
        let head = "INSERT INTO devices
                    (id, group_name, platform, address, generation, key, key_digest, changed)";
        self.sql.insert((head, ""), 8, &all)?;
        let numbers =
            self.numbers_of(&Vec::from_iter(new.iter().map(|(device, _)| &*device.id)))?;
        let numbered = |((device, _), number): (_, Option<i64>)| {
            Ok(DeviceState { number: number.ok_or_else(malformed)?, ..device })
        };
        new.into_iter().zip(numbers).map(numbered).collect()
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
        Ok(self.key_uses(&[key])?.remove(0))
    }

    pub fn key_uses(&self, keys: &[&DeviceKey]) -> Result<Vec<KeyUse>> {
        let digests = Vec::from_iter(keys.iter().map(|key| key_digest(key.expose())));
        let mut uses = HashMap::<KeyDigest, _>::new();
        // SQLite's lists cannot hold bytes, so each digest is a parameter. Only two sizes of
        // statement are used, because each is prepared and cached.
        let (many, rest) = digests.as_chunks::<DIGESTS_PER_QUERY>();
        for some in many.iter().map(|some| &some[..]).chain(rest.chunks(1)) {
            let list = Vec::from_iter((1..=some.len()).map(|n| format!("${n}"))).join(",");
            let query = format!(
                "SELECT key_digest, id FROM devices WHERE key_digest IN ({list})
                 UNION ALL SELECT digest, NULL FROM spent_keys WHERE digest IN ({list})"
            );
            let values = Vec::from_iter(some.iter().map(Into::into));
            self.sql.each(&query, &values, &mut |mut row| {
                let known = uses.entry(row.get()?);
                match row.get()? {
                    Some(holder) => _ = known.or_insert(KeyUse::Held(holder)),
                    None => _ = known.insert_entry(KeyUse::Spent),
                }
                Ok(())
            })?;
        }
        Ok(digests
            .iter()
            .map(|digest| uses.get(digest).cloned().unwrap_or(KeyUse::Unknown))
            .collect())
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
