//! The statements behind each method of [`Transaction`].

use std::collections::BTreeSet;

use anyhow::Result;
use hydra_files::typed::Address;
use hydra_files::{Reference, Region};
use hydra_protocol::DeviceKey;

use super::sql::{Json, Sql, Word, explain};
use super::{devices, history, policy};
use crate::WriteCursor;
use crate::fleet::model::{
    Alert, AlertFilter, AlertState, DeviceState, Event, GivenBytes, HistoryFilter, NewEvent,
    Policy, StoredAlert,
};
use crate::fleet::store::{
    Header, KeyDigest, KeyUse, Select, StoreError, Surplus, Transaction, key_digest,
};

impl Transaction for Sql<'_> {
    fn commit(self: Box<Self>) -> Result<()> {
        self.transaction.commit().map_err(|error| explain(self.path, &error))
    }

    fn header(&self) -> Result<Header> {
        let mut rows =
            self.rows("SELECT revision, run, alerting FROM fleet", [], |row| row.try_into())?;
        let (revision, run, had_first_webhook) = rows.pop().ok_or_else(|| self.missing_row())?;
        Ok(Header { revision, run, had_first_webhook })
    }

    fn set_revision(&self, revision: i64) -> Result<()> {
        self.run("UPDATE fleet SET revision = ?", [revision])
    }

    fn signing_key(&self) -> Result<Vec<u8>> {
        self.value("SELECT signing_key FROM fleet", [])
    }

    fn devices(&self, select: Select) -> Result<Vec<DeviceState>> {
        devices::read(self, select)
    }

    fn add_device(&self, device: &DeviceState, key: &DeviceKey) -> Result<i64> {
        let DeviceState { id, group, platform, generation, .. } = device;
        let address = device.address.as_ref().map(Address::to_string);
        self.value(
            "INSERT INTO devices (id, group_name, platform, address, generation, key)
             VALUES (?, ?, ?, ?, ?, ?) RETURNING number",
            (id, group, platform.text(), address, generation, key.expose()),
        )
    }

    fn update_device(&self, old: &DeviceState, new: &DeviceState) -> Result<()> {
        devices::update(self, old, new)
    }

    fn remove_device(&self, device: i64) -> Result<()> {
        self.run("DELETE FROM devices WHERE number = ?", [device])
    }

    fn keys(&self, select: Select) -> Result<Vec<(i64, DeviceKey)>> {
        let sql =
            "SELECT number, key FROM devices WHERE number BETWEEN ? AND ? AND key IS NOT NULL";
        let numbers = devices::numbers(self, select)?.into_inner();
        self.rows(sql, numbers, |row| Ok((row.get(0)?, DeviceKey::new(row.get(1)?))))
    }

    fn replace_key(&self, device: i64, key: Option<&DeviceKey>) -> Result<()> {
        for (_, old) in self.keys(Select::Number(device))? {
            self.add_spent_key(&key_digest(old.expose()))?;
        }
        self.run(
            "UPDATE devices SET key = ? WHERE number = ?",
            (key.map(DeviceKey::expose), device),
        )
    }

    fn key_use(&self, key: &DeviceKey) -> Result<KeyUse> {
        let sql = "SELECT count(*) > 0 FROM spent_keys WHERE digest = ?";
        if self.value(sql, [key_digest(key.expose())])? {
            return Ok(KeyUse::Spent);
        }
        let holder = self.optional("SELECT id FROM devices WHERE key = ?", [key.expose()])?;
        Ok(holder.map_or(KeyUse::Unknown, KeyUse::Held))
    }

    fn spent_keys(&self) -> Result<BTreeSet<KeyDigest>> {
        Ok(self.rows("SELECT digest FROM spent_keys", [], |row| row.get(0))?.into_iter().collect())
    }

    fn add_spent_key(&self, key: &KeyDigest) -> Result<()> {
        self.run("INSERT OR IGNORE INTO spent_keys VALUES (?)", [key])
    }

    fn cursor(&self, device: i64) -> Result<WriteCursor> {
        let cursor: Option<_> =
            self.value("SELECT looks FROM devices WHERE number = ?", [device])?;
        Ok(cursor.map(|Json(cursor)| cursor).unwrap_or_default())
    }

    fn set_cursor(&self, device: i64, cursor: &WriteCursor) -> Result<()> {
        self.run("UPDATE devices SET looks = ? WHERE number = ?", (Json(cursor), device))
    }

    fn given_bytes(&self, device: i64) -> Result<Vec<GivenBytes>> {
        let sql =
            "SELECT number, part, release, bytes FROM given_bytes WHERE device = ? ORDER BY number";
        self.rows(sql, [device], |row| {
            let (number, part, release, bytes) = row.try_into()?;
            Ok(GivenBytes { number, part, release, bytes })
        })
    }

    fn give_bytes(&self, device: i64, part: &str, release: &str, bytes: &[u8]) -> Result<()> {
        self.run(
            "INSERT INTO given_bytes VALUES (NULL, ?, ?, ?, ?)",
            (device, release, part, bytes),
        )
    }

    fn policy(&self) -> Result<Policy> {
        policy::read(self)
    }

    fn update_policy(&self, old: &Policy, new: &Policy) -> Result<()> {
        policy::update(self, old, new)
    }

    fn set_reference(&self, release: &str, regions: &[Region], file: &[u8]) -> Result<bool> {
        let values = (release, Json(regions), file);
        let sql = "SELECT (regions, file) <> (?2, ?3) FROM reference_files WHERE release = ?1";
        let differs = self.optional(sql, (release, Json(regions), file))?;
        if differs != Some(false) {
            self.run("REPLACE INTO reference_files VALUES (?, ?, ?)", values)?;
        }
        Ok(differs == Some(true))
    }

    fn reference(&self, release: &str) -> Result<Option<Reference>> {
        let sql =
            "SELECT file FROM releases LEFT JOIN reference_files ON release = id WHERE id = ?";
        let mut decoded = self.rows(sql, [release], |row| {
            let file = row.get_ref(0)?.as_blob().unwrap_or_default();
            Ok(Reference::decode(file, self.path)
                .ok()
                .filter(|r| hex::encode(r.release()) == release))
        })?;
        Ok(decoded.pop().map(|reference| reference.ok_or_else(|| damaged(release))).transpose()?)
    }

    fn regions(&self, release: &str) -> Result<Vec<Region>> {
        let sql = "SELECT regions FROM reference_files WHERE release = ?";
        let json = self.optional(sql, [release])?.unwrap_or_else(|| String::from("[]"));
        Ok(serde_json::from_str(&json).map_err(|_| damaged(release))?)
    }

    fn add_event(&self, device: i64, event: &NewEvent) -> Result<()> {
        let NewEvent { time, kind, verdict, text, pages, by } = event;
        self.run(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            (device, time, Word(kind), verdict.map(Word), text, Json(pages), by),
        )
    }

    fn events(&self, filter: &HistoryFilter) -> Result<Vec<Event>> {
        history::events(self, filter)
    }

    fn add_alert(&self, device: i64, id: &str, alert: &Alert) -> Result<()> {
        let Alert { time, kind, device: status, .. } = alert;
        self.run(
            "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, 'waiting', ?)",
            (id, time, device, &status.id, Word(kind), Word(status.verdict), alert.body(id)),
        )
    }

    fn alerts(&self, filter: &AlertFilter) -> Result<Vec<StoredAlert>> {
        history::alerts(self, filter)
    }

    fn waiting_body(&self, number: i64) -> Result<Option<String>> {
        self.optional("SELECT body FROM alerts WHERE number = ? AND state = 'waiting'", [number])
    }

    fn set_alert_state(&self, number: i64, state: AlertState) -> Result<()> {
        self.run("UPDATE alerts SET state = ? WHERE number = ?", (Word(state), number))
    }

    fn count_waiting_alerts(&self) -> Result<i64> {
        self.value("SELECT count(*) FROM alerts WHERE state = 'waiting'", [])
    }

    fn surplus(&self, per_device: u32) -> Result<Vec<Surplus>> {
        history::surplus(self, per_device)
    }

    fn trim(&self, surplus: Surplus, most: usize) -> Result<usize> {
        history::trim(self, surplus, most)
    }
}

fn damaged(release: &str) -> StoreError {
    StoreError::Damaged(format!(
        "the fleet's copy of release {release} is damaged; `reference add` repairs it"
    ))
}
