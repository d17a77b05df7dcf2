//! The statements behind each method of [`Transaction`].

use anyhow::Result;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use hydra_files::typed::Address;
use hydra_files::{Reference, Region};
use hydra_protocol::DeviceKey;

use super::sql::{Json, Sql, explain};
use super::{devices, policy};
use crate::WriteCursor;
use crate::fleet::model::{DeviceState, Event, FleetVerdict, NewEvent, Policy, Retention, word};
use crate::fleet::store::{Header, KeyUse, QueuedAlert, Select, Transaction};

impl Transaction for Sql<'_> {
    fn commit(self: Box<Self>) -> Result<()> {
        self.transaction.commit().map_err(|error| explain(self.path, &error))
    }

    fn header(&self) -> Result<Header> {
        let mut rows =
            self.rows("SELECT revision, run, alerting FROM fleet", [], |row| row.try_into())?;
        let (revision, run, alerting) = rows.pop().ok_or_else(|| self.missing_row())?;
        Ok(Header { revision, run, alerting })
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
            self.run("INSERT INTO spent_keys VALUES (?)", [fingerprint(&old).as_ref()])?;
        }
        self.run(
            "UPDATE devices SET key = ? WHERE number = ?",
            (key.map(DeviceKey::expose), device),
        )
    }

    fn key_use(&self, key: &DeviceKey) -> Result<KeyUse> {
        let sql = "SELECT count(*) > 0 FROM spent_keys WHERE digest = ?";
        if self.value(sql, [fingerprint(key).as_ref()])? {
            return Ok(KeyUse::Spent);
        }
        let holder = self.optional("SELECT id FROM devices WHERE key = ?", [key.expose()])?;
        Ok(holder.map_or(KeyUse::Unknown, KeyUse::Held))
    }

    fn cursor(&self, device: i64) -> Result<WriteCursor> {
        let cursor: Option<_> =
            self.value("SELECT looks FROM devices WHERE number = ?", [device])?;
        Ok(cursor.map(|Json(cursor)| cursor).unwrap_or_default())
    }

    fn set_cursor(&self, device: i64, cursor: &WriteCursor) -> Result<()> {
        self.run("UPDATE devices SET looks = ? WHERE number = ?", (Json(cursor), device))
    }

    fn own_bytes(&self, device: i64, part: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = "SELECT release, bytes FROM own_bytes WHERE device = ? AND part = ? ORDER BY rowid DESC";
        self.rows(sql, (device, part), |row| row.try_into())
    }

    fn set_own_bytes(&self, device: i64, part: &str, release: &str, bytes: &[u8]) -> Result<()> {
        self.run("REPLACE INTO own_bytes VALUES (?, ?, ?, ?)", (device, release, part, bytes))
    }

    fn policy(&self) -> Result<Policy> {
        policy::read(self)
    }

    fn update_policy(&self, old: &Policy, new: &Policy) -> Result<()> {
        policy::update(self, old, new)
    }

    fn add_reference(&self, release: &str, regions: &[Region], file: &[u8]) -> Result<()> {
        self.run("INSERT INTO reference_files VALUES (?, ?, ?)", (release, Json(regions), file))
    }

    fn reference(&self, release: &str) -> Result<Option<Reference>> {
        let sql = "SELECT file FROM reference_files WHERE release = ?";
        let name = format!("the stored reference of release {release}");
        let mut decoded = self.rows(sql, [release], |row| {
            Ok(Reference::decode(row.get_ref(0)?.as_blob()?, name.as_ref()))
        })?;
        Ok(decoded.pop().transpose()?)
    }

    fn regions(&self, release: &str) -> Result<Vec<Region>> {
        let regions =
            self.optional("SELECT regions FROM reference_files WHERE release = ?", [release])?;
        Ok(regions.map(|Json(regions)| regions).unwrap_or_default())
    }

    fn add_event(&self, device: i64, event: &NewEvent) -> Result<()> {
        let NewEvent { time, kind, verdict, text, pages } = event;
        self.run(
            "INSERT INTO events (device, time, kind, verdict, text, pages) VALUES (?, ?, ?, ?, ?, ?)",
            (device, time, word(kind), verdict.map(FleetVerdict::name), text, Json(pages)),
        )
    }

    fn events(&self, device: Option<i64>, before: i64, limit: u32) -> Result<Vec<Event>> {
        let sql = format!(
            "SELECT events.number, time, id, kind, verdict, text, pages
             FROM events JOIN devices ON device = devices.number
             WHERE {} AND events.number < ?2 ORDER BY events.number DESC LIMIT ?3",
            if device.is_some() { "device = ?1" } else { "?1 IS NULL" }
        );
        self.rows(&sql, (device, before, limit), |row| {
            let (number, time, device, kind, verdict, text, Json(pages)) = row.try_into()?;
            Ok(Event { number, time, device, kind, verdict, text, pages })
        })
    }

    fn prune_events(&self, Retention { since, per_device }: Retention) -> Result<()> {
        self.run("DELETE FROM events WHERE time < ?", [since])?;
        let sql = "SELECT device FROM events GROUP BY device HAVING count(*) > ?";
        for device in self.rows(sql, [per_device], |row| row.get::<_, i64>(0))? {
            self.run(
                "DELETE FROM events WHERE device = ?1 AND number <=
                 (SELECT number FROM events WHERE device = ?1 ORDER BY number DESC LIMIT 1 OFFSET ?2)",
                (device, per_device),
            )?;
        }
        Ok(())
    }

    fn add_alert(&self, device: i64, id: &str, body: &str) -> Result<()> {
        self.run("INSERT INTO outbox (device, id, body) VALUES (?, ?, ?)", (device, id, body))
    }

    fn next_alert(&self, after: i64) -> Result<Option<QueuedAlert>> {
        let sql = "SELECT number, id, body FROM outbox AS own WHERE number > ?
                   AND number = (SELECT min(number) FROM outbox WHERE device = own.device)
                   ORDER BY number LIMIT 1";
        let first = self.rows(sql, [after], |row| row.try_into())?.pop();
        Ok(first.map(|(number, id, body)| QueuedAlert { number, id, body }))
    }

    fn remove_alert(&self, number: i64) -> Result<()> {
        self.run("DELETE FROM outbox WHERE number = ?", [number])
    }

    fn count_alerts(&self) -> Result<i64> {
        self.value("SELECT count(*) FROM outbox", [])
    }
}

fn fingerprint(key: &DeviceKey) -> Digest {
    digest(&SHA256, key.expose())
}
