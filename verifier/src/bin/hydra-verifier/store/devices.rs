//! Enrols devices, and looks after their keys.

use anyhow::{Result, bail, ensure};
use aws_lc_rs::digest::{Digest, SHA256, digest};
use hydra_files::typed::Address;
use hydra_files::{OwnBytes, Part};
use hydra_protocol::DeviceKey;
use hydra_verifier::{Looks, Platform};
use rusqlite::types::FromSqlError;
use subtle::ConstantTimeEq;

use super::history::Kind;
use super::{Json, Transaction};
use crate::fleet::DEFAULT_GROUP;
use crate::fleet::evidence::Seen;

/// A device as its files describe it.
pub struct Newcomer {
    pub id: String,
    pub group: Option<String>,
    pub platform: Platform,
    pub address: Option<Address>,
    pub generation: u32,
    pub key: DeviceKey,
    /// The id of a release that the store has.
    pub release: Option<String>,
    pub own: OwnBytes,
}

/// What the watcher needs to attest a device.
#[derive(Clone)]
pub struct Enrolment {
    pub number: i64,
    pub id: String,
    pub platform: Platform,
    pub address: Option<Address>,
    pub generation: u32,
    pub key: DeviceKey,
    /// Rises when its own bytes change.
    pub edited: i64,
    pub rechecks: i64,
}

impl Transaction<'_> {
    /// Adds a device, or updates the one with this id and key. Returns its number, and whether it
    /// is new.
    pub fn enrol(&self, device: &Newcomer) -> Result<(i64, bool)> {
        let Newcomer { id, generation, key, .. } = device;
        let known = self.find_device(id)?;
        let number = if let Some(number) = known {
            self.refuse_spent(key)?;
            let same = self.key(number)?.is_some_and(|old| old.ct_eq(key.expose()).into());
            ensure!(same, "{id} is enrolled with another key; use `device rekey` for its next one");
            let platform = self.record(number)?.platform;
            ensure!(
                platform == device.platform.text(),
                "{id} is enrolled as {platform}; remove it first"
            );
            number
        } else {
            self.refuse_known(key)?;
            let group = self.group(device.group.as_deref().unwrap_or(DEFAULT_GROUP))?;
            let address = device.address.as_ref().map(Address::to_string);
            let number = self.value(
                "INSERT INTO devices (id, group_name, platform, address, generation, key)
                 VALUES (?, ?, ?, ?, ?, ?) RETURNING number",
                (id, &group, device.platform.text(), address, generation, key.expose()),
            )?;
            self.log(
                number,
                Kind::Enrolled,
                &format!("enrolled in {group}, with key generation {generation}"),
            )?;
            number
        };
        self.update(number, device)?;
        Ok((number, known.is_none()))
    }

    /// Accepts a later generation of a device's key, and no longer the present one. Returns its number.
    pub fn rekey(&self, device: &Newcomer) -> Result<i64> {
        let (number, generation) = (self.device_number(&device.id)?, device.generation);
        let old = self.record(number)?;
        ensure!(
            generation > old.generation,
            "{} is at key generation {} already, and this is generation {generation}; \
             `hydra-image provision --rotate` makes the next",
            old.id,
            old.generation
        );
        self.refuse_known(&device.key)?;
        self.spend_key(number)?;
        // Nothing that the old key vouched for counts any more.
        let seen = Seen { cause: Default::default(), differences: Vec::new(), ..old.seen };
        self.run(
            "UPDATE devices SET key = ?, generation = ?, seen = ?, looks = NULL WHERE number = ?",
            (device.key.expose(), generation, Json(seen), number),
        )?;
        self.log(number, Kind::Rekeyed, &format!("key generation {generation} was accepted"))?;
        self.update(number, device).map(|()| number)
    }

    /// Erases a device's key, and refuses it for good.
    pub fn revoke(&self, number: i64, note: Option<&str>) -> Result<()> {
        if self.spend_key(number)? {
            let note = note.map_or(String::new(), |note| format!(": {note}"));
            self.log(number, Kind::Revoked, &format!("its key was revoked{note}"))?;
        }
        Ok(())
    }

    pub fn remove(&self, number: i64) -> Result<()> {
        let record = self.record(number)?;
        ensure!(record.findings.is_empty(), "{} has an open finding; `ack` it first", record.id);
        self.run("DELETE FROM devices WHERE number = ?", [number]).map(drop)
    }

    pub fn set_group(&self, number: i64, group: &str) -> Result<()> {
        let sql = "UPDATE devices SET group_name = ?1 WHERE number = ?2 AND group_name <> ?1";
        let group = self.group(group)?;
        if self.run(sql, (&group, number))? > 0 {
            self.log(number, Kind::Edited, &format!("moved to {group}"))?;
        }
        Ok(())
    }

    pub fn set_address(&self, number: i64, address: Option<&Address>) -> Result<()> {
        let sql = "UPDATE devices SET address = ?1, seen = json_set(seen, '$.reached_at', NULL)
                   WHERE number = ?2 AND address IS NOT ?1";
        let address = address.map(Address::to_string);
        if self.run(sql, (&address, number))? > 0 {
            let address = address.as_deref().unwrap_or("none");
            self.log(number, Kind::Edited, &format!("its address was set to {address}"))?;
        }
        Ok(())
    }

    /// Asks for a full pass. It is done when the device's pulse has the count that this returns.
    pub fn ask_for_recheck(&self, number: i64) -> Result<i64> {
        self.value(
            "UPDATE devices SET rechecks = rechecks + 1 WHERE number = ? RETURNING rechecks",
            [number],
        )
    }

    /// Every device that has a key.
    pub fn enrolments(&self) -> Result<Vec<Enrolment>> {
        let sql = "SELECT number, id, platform, address, generation, key, edited, rechecks
                   FROM devices WHERE key IS NOT NULL";
        self.rows(sql, [], |row| {
            let address = row.get_ref(3)?.as_str_or_null()?.map(str::parse).transpose();
            Ok(Enrolment {
                number: row.get(0)?,
                id: row.get(1)?,
                platform: Platform::from_text(row.get_ref(2)?.as_str()?)
                    .ok_or(FromSqlError::InvalidType)?,
                address: address.map_err(FromSqlError::other)?,
                generation: row.get(4)?,
                key: DeviceKey::new(row.get(5)?),
                edited: row.get(6)?,
                rechecks: row.get(7)?,
            })
        })
    }

    pub fn looks(&self, number: i64) -> Result<Looks> {
        let looks: Option<_> =
            self.value("SELECT looks FROM devices WHERE number = ?", [number])?;
        Ok(looks.map(|Json(looks)| looks).unwrap_or_default())
    }

    /// A device's bytes for `parts`: those given for this release, or else the latest that fit.
    pub fn own_bytes<'a>(
        &self,
        number: i64,
        release: &str,
        parts: impl Iterator<Item = &'a Part>,
    ) -> Result<OwnBytes> {
        let sql = "SELECT bytes FROM own_bytes WHERE device = ? AND part = ? AND length(bytes) = ?
                   ORDER BY release = ? DESC, rowid DESC LIMIT 1";
        let mut own = OwnBytes::new();
        for part in parts {
            let bytes = self.optional(sql, (number, &part.name, part.size() as i64, release))?;
            own.extend(bytes.map(|bytes| (part.name.clone(), bytes)));
        }
        Ok(own)
    }

    /// What the files do not say stays as it is.
    fn update(&self, number: i64, device: &Newcomer) -> Result<()> {
        if let Some(group) = &device.group {
            self.set_group(number, group)?;
        }
        if device.address.is_some() {
            self.set_address(number, device.address.as_ref())?;
        }
        for (part, bytes) in &device.own {
            self.run(
                "REPLACE INTO own_bytes VALUES (?, ?, ?, ?)",
                (number, &device.release, part, bytes),
            )?;
            self.run("UPDATE devices SET edited = edited + 1 WHERE number = ?", [number])?;
        }
        Ok(())
    }

    fn key(&self, number: i64) -> Result<Option<[u8; 32]>> {
        self.value("SELECT key FROM devices WHERE number = ?", [number])
    }

    /// Returns whether the device had a key.
    fn spend_key(&self, number: i64) -> Result<bool> {
        let Some(key) = self.key(number)? else { return Ok(false) };
        self.run("INSERT INTO spent_keys VALUES (?)", [fingerprint(&key).as_ref()])?;
        self.run("UPDATE devices SET key = NULL WHERE number = ?", [number])?;
        Ok(true)
    }

    fn refuse_spent(&self, key: &DeviceKey) -> Result<()> {
        let sql = "SELECT count(*) > 0 FROM spent_keys WHERE digest = ?";
        let spent: bool = self.value(sql, [fingerprint(key.expose()).as_ref()])?;
        ensure!(
            !spent,
            "its key was revoked or replaced; `hydra-image provision --rotate` makes a new one"
        );
        Ok(())
    }

    /// Two devices with one key could answer for each other.
    fn refuse_known(&self, key: &DeviceKey) -> Result<()> {
        match self.optional::<String>("SELECT id FROM devices WHERE key = ?", [key.expose()])? {
            Some(other) => bail!("{other} has that key already; each device needs its own"),
            None => self.refuse_spent(key),
        }
    }
}

fn fingerprint(key: &[u8; 32]) -> Digest {
    digest(&SHA256, key)
}
