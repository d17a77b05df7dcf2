//! Reads what is known of devices.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use rusqlite::Row;

use super::{Json, Transaction};
use crate::fleet::evidence::{Finding, Pulse, Record};
use crate::fleet::standing::Cause;
use crate::fleet::status::{DeviceStatus, Filter, FleetStatus};

pub(super) const ALL: RangeInclusive<i64> = 0..=i64::MAX;

impl Transaction<'_> {
    pub fn find_device(&self, id: &str) -> Result<Option<i64>> {
        self.optional("SELECT number FROM devices WHERE id = ?", [id.trim()])
    }

    pub fn device_number(&self, id: &str) -> Result<i64> {
        ensure!(!hydra_files::key::could_be_in(id), "that looks like a key; give the device's id");
        self.find_device(id)?
            .with_context(|| format!("no device has the id {id:?}; see `device list`"))
    }

    pub fn record(&self, number: i64) -> Result<Record> {
        self.records(number..=number)?.pop().context("the device has been removed")
    }

    pub fn device_status(&self, number: i64, run: Option<i64>) -> Result<DeviceStatus> {
        Ok(DeviceStatus::new(self.record(number)?, &self.policy()?, run))
    }

    pub fn fleet_status(&self, filter: &Filter, run: Option<i64>) -> Result<FleetStatus> {
        let policy = self.policy()?;
        let devices = self.records(ALL)?.into_iter().map(|r| DeviceStatus::new(r, &policy, run));
        let waiting = self.value("SELECT count(*) FROM outbox", [])?;
        Ok(FleetStatus::new(devices.collect(), filter, run.is_some(), waiting))
    }

    pub(super) fn records(&self, numbers: RangeInclusive<i64>) -> Result<Vec<Record>> {
        let numbers = numbers.into_inner();
        let mut findings = HashMap::<i64, Vec<_>>::new();
        let sql = "SELECT device, json_quote(cause), release, since, pages, rough FROM findings
                   WHERE device BETWEEN ? AND ? ORDER BY since";
        for (device, finding) in self.rows(sql, numbers, |row| Ok((row.get(0)?, finding(row)?)))? {
            findings.entry(device).or_default().push(finding);
        }
        let sql = "SELECT number, id, group_name, platform, address, generation, key IS NULL, seen,
                          run, expires_ms, attested, trusted, full_pass, misses, pulses.rechecks
                   FROM devices LEFT JOIN pulses ON device = number WHERE number BETWEEN ? AND ?";
        self.rows(sql, numbers, |row| {
            Ok(Record {
                number: row.get(0)?,
                id: row.get(1)?,
                group: row.get(2)?,
                platform: row.get(3)?,
                address: row.get(4)?,
                generation: row.get(5)?,
                revoked: row.get(6)?,
                seen: row.get::<_, Option<_>>(7)?.map(|Json(seen)| seen).unwrap_or_default(),
                pulse: row.get::<_, Option<_>>(8)?.map(|run| pulse(run, row)).transpose()?,
                findings: findings.remove(&row.get(0)?).unwrap_or_default(),
            })
        })
    }
}

fn finding(row: &Row) -> rusqlite::Result<Finding> {
    let (Json::<Cause>(cause), Json(pages)) = (row.get(1)?, row.get(4)?);
    Ok(Finding { cause, release: row.get(2)?, since: row.get(3)?, pages, rough: row.get(5)? })
}

fn pulse(run: i64, row: &Row) -> rusqlite::Result<Pulse> {
    Ok(Pulse {
        run,
        expires_ms: row.get(9)?,
        attested: row.get(10)?,
        trusted: row.get(11)?,
        full_pass: row.get(12)?,
        misses: row.get(13)?,
        rechecks: row.get(14)?,
    })
}
