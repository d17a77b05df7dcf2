//! A [`DeviceState`] as rows of `devices`, `pulses` and `findings`.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use hydra_files::typed::Address;
use rusqlite::Row;
use rusqlite::types::FromSqlError;

use super::sql::{Json, Sql};
use crate::Platform;
use crate::fleet::model::{Attempt, Cause, DeviceState, OpenFinding, word};
use crate::fleet::store::Select;

/// The numbers among which the selected devices are, and no others.
pub fn numbers(sql: &Sql, select: Select) -> Result<RangeInclusive<i64>> {
    Ok(match select {
        Select::All => 0..=i64::MAX,
        Select::Number(number) => number..=number,
        Select::Id(id) => {
            // No device has the number zero.
            let number =
                sql.optional("SELECT number FROM devices WHERE id = ?", [id])?.unwrap_or(0);
            number..=number
        }
    })
}

pub fn read(sql: &Sql, select: Select) -> Result<Vec<DeviceState>> {
    let numbers = numbers(sql, select)?.into_inner();
    let mut findings = HashMap::<i64, Vec<_>>::new();
    let query = "SELECT device, cause, release, since, pages, rough, rough_in FROM findings
                 WHERE device BETWEEN ? AND ? ORDER BY since";
    for (device, finding) in sql.rows(query, numbers, |row| Ok((row.get(0)?, finding(row)?)))? {
        findings.entry(device).or_default().push(finding);
    }
    let query = "SELECT number, id, group_name, platform, address, generation, key IS NULL, edited,
                        devices.rechecks, seen, logged, announced,
                        run, expires_ms, attested, trusted, full_pass, misses, pulses.rechecks
                 FROM devices LEFT JOIN pulses ON device = number WHERE number BETWEEN ? AND ?";
    sql.rows(query, numbers, |row| {
        let text =
            |column: usize| -> rusqlite::Result<_> { Ok(row.get_ref(column)?.as_str_or_null()?) };
        let logged = text(10)?.and_then(|both| both.split_once(' '));
        Ok(DeviceState {
            number: row.get(0)?,
            id: row.get(1)?,
            group: row.get(2)?,
            platform: text(3)?.and_then(Platform::from_text).ok_or(FromSqlError::InvalidType)?,
            address: text(4)?.map(str::parse).transpose().map_err(FromSqlError::other)?,
            generation: row.get(5)?,
            revoked: row.get(6)?,
            edits: row.get(7)?,
            rechecks: row.get(8)?,
            evidence: row.get::<_, Option<_>>(9)?.map(|Json(seen)| seen).unwrap_or_default(),
            logged: logged.and_then(|(one, other)| cause(one).ok().zip(cause(other).ok())),
            announced: text(11)?.map(cause).transpose()?,
            last_attempt: row.get::<_, Option<_>>(12)?.map(|run| attempt(run, row)).transpose()?,
            findings: findings.remove(&row.get(0)?).unwrap_or_default(),
        })
    })
}

fn cause(word: &str) -> Result<Cause, FromSqlError> {
    serde_json::from_value(word.into()).map_err(FromSqlError::other)
}

fn finding(row: &Row) -> rusqlite::Result<OpenFinding> {
    let (cause, Json(pages)) = (cause(row.get_ref(1)?.as_str()?)?, row.get(4)?);
    Ok(OpenFinding {
        cause,
        release: row.get(2)?,
        since: row.get(3)?,
        pages,
        approximate: row.get(5)?,
        approximate_in: row.get(6)?,
    })
}

fn attempt(run: i64, row: &Row) -> rusqlite::Result<Attempt> {
    Ok(Attempt {
        run,
        expires_ms: row.get(13)?,
        began: row.get(14)?,
        trusted: row.get(15)?,
        full_pass: row.get(16)?,
        misses: row.get(17)?,
        rechecks: row.get(18)?,
    })
}

/// Most attestations change only the last attempt, which has a narrow table to itself.
pub fn update(sql: &Sql, old: &DeviceState, new: &DeviceState) -> Result<()> {
    let number = new.number;
    if let Some(attempt) = new.last_attempt.filter(|_| old.last_attempt != new.last_attempt) {
        let Attempt { run, expires_ms, began, trusted, full_pass, misses, rechecks } = attempt;
        sql.run(
            "REPLACE INTO pulses VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (number, run, expires_ms, began, trusted, full_pass, misses, rechecks),
        )?;
    }
    let all_stay = old.findings.iter().all(|finding| new.findings.contains(finding));
    if !all_stay || old.findings.len() != new.findings.len() {
        sql.run("DELETE FROM findings WHERE device = ?", [number])?;
        for OpenFinding { cause, release, since, pages, approximate, approximate_in } in
            &new.findings
        {
            sql.run(
                "INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?)",
                (number, word(cause), release, since, Json(pages), approximate, approximate_in),
            )?;
        }
    }
    let (last_attempt, findings) = (new.last_attempt, new.findings.clone());
    if (DeviceState { last_attempt, findings, ..old.clone() }) != *new {
        sql.run(
            "UPDATE devices SET group_name = ?, address = ?, generation = ?, edited = ?,
             rechecks = ?, seen = ?, logged = ?, announced = ? WHERE number = ?",
            (
                &new.group,
                new.address.as_ref().map(Address::to_string),
                new.generation,
                new.edits,
                new.rechecks,
                Json(&new.evidence),
                new.logged.map(|(one, other)| format!("{} {}", word(one), word(other))),
                new.announced.map(word),
                number,
            ),
        )?;
    }
    Ok(())
}
