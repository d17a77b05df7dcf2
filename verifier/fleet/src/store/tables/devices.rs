//! A [`DeviceState`] as rows of `devices`, `pulses` and `findings`.

use std::collections::HashMap;

use anyhow::Result;
use hydra_files::typed::Address;

use super::Tables;
use crate::model::{Attempt, Cause, Change, DeviceState, GivenBytes, OpenFinding, Validity, word};
use crate::store::Mark;
use crate::store::sql::{FromValue, Json, Row, Value, Word, malformed, values};
use hydra_verifier_core::{Platform, WriteCursor};

/// How many devices are read at a time, which bounds the memory that a large fleet takes.
const BATCH: usize = 1000;

impl Tables<'_> {
    /// Returns the numbers of all devices, in order.
    pub fn device_numbers(&self) -> Result<Vec<i64>> {
        self.sql.column("SELECT number FROM devices ORDER BY number", &[])
    }

    /// Returns the devices that may have changed since a transaction at `since`, or all devices if
    /// that cannot be told. A new last attempt does not count as a change.
    pub fn changed_devices(&self, since: Option<Mark>) -> Result<Vec<i64>> {
        let Some(since) = since.filter(|since| since.connection == self.mark.connection) else {
            return self.device_numbers();
        };
        let query = "SELECT number FROM devices WHERE changed BETWEEN $1 AND $2";
        let mut numbers = self.sql.column(query, values![since.low, self.mark.high])?;
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Returns the device with this id, whatever its case.
    pub fn find_device(&self, id: &str) -> Result<Option<DeviceState>> {
        Ok(self.find_devices(&[id])?.pop().flatten())
    }

    /// Does what [`Self::find_device`] does, for each of these ids.
    pub fn find_devices(&self, ids: &[&str]) -> Result<Vec<Option<DeviceState>>> {
        let numbers = self.numbers_of(ids)?;
        let found = self.devices(&Vec::from_iter(numbers.iter().flatten().copied()))?;
        let mut found: HashMap<_, _> = found.into_iter().map(|one| (one.number, one)).collect();
        Ok(numbers.into_iter().map(|number| found.remove(&number?)).collect())
    }

    pub(super) fn numbers_of(&self, ids: &[&str]) -> Result<Vec<Option<i64>>> {
        let ids = Vec::from_iter(ids.iter().map(|id| id.to_ascii_lowercase()));
        // No id contains a NUL, and PostgreSQL refuses text that does.
        let list =
            Value::List(ids.iter().filter(|id| !id.contains('\0')).map(Into::into).collect());
        let query =
            format!("SELECT lower(id), number FROM devices WHERE lower(id) {}", self.sql.among(1));
        let rows = self.sql.rows(&query, &[list], |row| Ok((row.get()?, row.get()?)))?;
        let numbers = HashMap::<String, i64>::from_iter(rows);
        Ok(ids.iter().map(|id| numbers.get(id).copied()).collect())
    }

    /// Returns the devices that exist, in the order of `numbers`. Findings are sorted oldest first.
    pub fn devices(&self, numbers: &[i64]) -> Result<Vec<DeviceState>> {
        let mut devices = Vec::with_capacity(numbers.len());
        self.for_devices(numbers, |batch| {
            devices.extend(batch);
            Ok(())
        })?;
        Ok(devices)
    }

    /// Reads devices as [`Self::devices`] does, and passes them to `take` a batch at a time.
    pub fn for_devices(
        &self,
        numbers: &[i64],
        mut take: impl FnMut(Vec<DeviceState>) -> Result<()>,
    ) -> Result<()> {
        numbers.chunks(BATCH).try_for_each(|numbers| take(self.read_batch(numbers)?))
    }

    fn read_batch(&self, numbers: &[i64]) -> Result<Vec<DeviceState>> {
        self.write_attempts()?;
        let among = self.sql.among(1);
        let list = values![numbers];
        let query = format!(
            "SELECT number, id, group_name, platform, address, generation, key IS NULL, edited,
                    devices.rechecks, claimed_by, seen, logged, announced,
                    run, began_ms, expires_ms, attested, trusted, full_pass, misses, pulses.rechecks
             FROM devices LEFT JOIN pulses ON device = number WHERE number {among}"
        );
        let devices = self.sql.rows(&query, list, device)?.into_iter();
        let mut devices: HashMap<_, _> = devices.map(|device| (device.number, device)).collect();
        let query = format!(
            "SELECT device, cause, release, since, pages, rough, rough_in FROM findings
             WHERE device {among} ORDER BY since, cause, release"
        );
        self.sql.each(&query, list, &mut |mut row| {
            let device = devices.get_mut(&row.get()?).ok_or_else(malformed)?;
            finding(&mut row).map(|finding| device.findings.push(finding))
        })?;
        Ok(numbers.iter().filter_map(|number| devices.remove(number)).collect())
    }

    /// Returns the last attempts that may be invalid at some time from `now_ms` to `until_ms`. An
    /// attempt is left out only if one of `runs` made it, and it is valid for all that time.
    pub fn doubtful_attempts(
        &self,
        runs: &[i64],
        now_ms: i64,
        until_ms: i64,
    ) -> Result<foldhash::HashMap<i64, Validity>> {
        self.write_attempts()?;
        // Every row is read. Plain comparisons take half the time of a search among the runs.
        let others: String = (3..3 + runs.len()).map(|n| format!(" AND run <> ${n}")).collect();
        let all = Vec::from_iter([now_ms, until_ms].iter().chain(runs).map(|n| Value::Integer(*n)));
        let query = format!(
            "SELECT device, run, began_ms, expires_ms FROM pulses
             WHERE began_ms > $1 OR expires_ms <= $2 OR (TRUE{others})"
        );
        let mut attempts = foldhash::HashMap::default();
        self.sql.each(&query, &all, &mut |mut row| {
            attempts.insert(row.get()?, validity(row.get()?, &mut row)?);
            Ok(())
        })?;
        Ok(attempts)
    }

    /// Writes what differs between a device as it was read (`old`) and as it is to be (`new`).
    pub fn update_device(&self, old: &DeviceState, new: &DeviceState) -> Result<()> {
        let number = new.number;
        self.note_device(old, new)?;
        if let Some(attempt) = new.last_attempt.filter(|_| old.last_attempt != new.last_attempt) {
            self.attempts.borrow_mut().insert(number, attempt);
        }
        if old.findings != new.findings {
            self.sql.run("DELETE FROM findings WHERE device = $1", values![number])?;
            for finding in &new.findings {
                self.add_finding(number, finding)?;
            }
        }
        let last_attempt = old.last_attempt.and(new.last_attempt);
        if (DeviceState { last_attempt, ..old.clone() }) == *new {
            return Ok(());
        }
        let statement = format!(
            "UPDATE devices SET group_name = $1, address = $2, generation = $3, edited = $4,
                 rechecks = $5, claimed_by = $6, seen = $7, logged = $8, announced = $9, changed = {}
             WHERE number = $10",
            self.sql.stamp()
        );
        self.sql.run(
            &statement,
            values![
                &new.group,
                new.address.as_ref().map(Address::to_string),
                new.generation,
                new.edits,
                new.rechecks,
                new.claimed_by,
                Json(&new.observations),
                new.logged.map(|(one, other)| format!("{} {}", word(one), word(other))),
                new.announced.map(Word),
                number,
            ],
        )
    }

    fn add_finding(&self, device: i64, finding: &OpenFinding) -> Result<()> {
        let OpenFinding { cause, release, since, pages, approximate, approximate_in } = finding;
        self.sql.run(
            "INSERT INTO findings VALUES ($1, $2, $3, $4, $5, $6, $7)",
            values![device, Word(cause), release, since, Json(pages), approximate, approximate_in],
        )
    }

    pub(super) fn write_attempts(&self) -> Result<()> {
        const UPSERT: (&str, &str) = (
            "INSERT INTO pulses
                 (device, run, began_ms, expires_ms, attested, trusted, full_pass, misses, rechecks)",
            "ON CONFLICT (device) DO UPDATE SET run = excluded.run, began_ms = excluded.began_ms,
                 expires_ms = excluded.expires_ms, attested = excluded.attested,
                 trusted = excluded.trusted, full_pass = excluded.full_pass,
                 misses = excluded.misses, rechecks = excluded.rechecks",
        );
        let mut all = Vec::new();
        for (device, attempt) in self.attempts.take() {
            let Attempt { validity, began, trusted, full_pass, misses, rechecks } = attempt;
            let Validity { run, began_ms, expires_ms } = validity;
            all.extend_from_slice(values![
                device, run, began_ms, expires_ms, began, trusted, full_pass, misses, rechecks
            ]);
        }
        self.sql.insert(UPSERT, 9, &all)
    }

    /// Removes a device, with its history and its assignments. The device's alerts stay.
    pub fn remove_device(&self, device: i64) -> Result<()> {
        self.note(Change::DeviceRemoved { device: self.device_id(device)? })?;
        self.sql.run("DELETE FROM devices WHERE number = $1", values![device])
    }

    pub fn cursors(&self, devices: &[i64]) -> Result<HashMap<i64, WriteCursor>> {
        let query = format!(
            "SELECT number, looks FROM devices WHERE number {} AND looks IS NOT NULL",
            self.sql.among(1)
        );
        let rows = self.sql.rows(&query, values![devices], |row| Ok((row.get()?, row.json()?)));
        Ok(rows?.into_iter().collect())
    }

    pub fn cursor(&self, device: i64) -> Result<Option<WriteCursor>> {
        Ok(self.cursors(&[device])?.remove(&device))
    }

    pub fn set_cursor(&self, device: i64, cursor: &WriteCursor) -> Result<()> {
        self.sql
            .run("UPDATE devices SET looks = $1 WHERE number = $2", values![Json(cursor), device])
    }

    /// Returns these devices' per-device bytes, oldest first, including those of removed releases.
    pub fn given_bytes(&self, devices: &[i64]) -> Result<HashMap<i64, Vec<GivenBytes>>> {
        let query = format!(
            "SELECT device, number, part, release, bytes, tentative FROM given_bytes WHERE device {}
             ORDER BY number",
            self.sql.among(1)
        );
        let mut given = HashMap::<i64, Vec<_>>::new();
        self.sql.each(&query, values![devices], &mut |mut row| {
            given.entry(row.get()?).or_default().push(GivenBytes {
                number: row.get()?,
                part: row.get()?,
                release: row.get()?,
                bytes: row.get()?,
                is_tentative: row.get()?,
            });
            Ok(())
        })?;
        Ok(given)
    }

    /// Adds per-device bytes for a byte range, under a number that is higher than any before.
    pub fn give_bytes(
        &self,
        device: i64,
        part: &str,
        release: &str,
        bytes: &[u8],
        is_tentative: bool,
    ) -> Result<()> {
        let query = "SELECT count(*) FROM given_bytes WHERE device = $1 AND part = $2";
        if self.sql.value(query, values![device, part])? {
            self.note(Change::BytesReplaced {
                device: self.device_id(device)?,
                release: release.into(),
                part: part.into(),
                bytes: bytes.into(),
            })?;
        }
        self.sql.run(
            "INSERT INTO given_bytes (device, release, part, bytes, tentative)
             VALUES ($1, $2, $3, $4, $5)",
            values![device, release, part, bytes.to_vec(), is_tentative],
        )
    }

    /// Notes that a device has kept the per-device bytes of an update.
    pub fn settle_bytes(&self, device: i64) -> Result<()> {
        self.sql.run("UPDATE given_bytes SET tentative = 0 WHERE device = $1", values![device])
    }
}

fn device(row: &mut Row) -> Result<DeviceState> {
    let cause = |word: &str| Word::<Cause>::from_value(Value::from(word)).map(|Word(cause)| cause);
    let causes = |both: String| both.split_once(' ').and_then(|(a, b)| cause(a).zip(cause(b)));
    let address = |text: String| text.parse().map_err(|_| malformed());
    Ok(DeviceState {
        number: row.get()?,
        id: row.get()?,
        group: row.get()?,
        platform: Platform::from_text(&row.get::<String>()?).ok_or_else(malformed)?,
        address: row.get::<Option<_>>()?.map(address).transpose()?,
        generation: row.get()?,
        revoked: row.get()?,
        edits: row.get()?,
        rechecks: row.get()?,
        claimed_by: row.get()?,
        observations: row.get::<Option<_>>()?.map(|Json(seen)| seen).unwrap_or_default(),
        logged: row.get::<Option<_>>()?.and_then(causes),
        announced: row.get::<Option<_>>()?.map(|Word(cause)| cause),
        last_attempt: row.get::<Option<_>>()?.map(|run| attempt(run, row)).transpose()?,
        findings: Vec::new(),
    })
}

fn validity(run: i64, row: &mut Row) -> Result<Validity> {
    Ok(Validity { run, began_ms: row.get()?, expires_ms: row.get()? })
}

fn attempt(run: i64, row: &mut Row) -> Result<Attempt> {
    Ok(Attempt {
        validity: validity(run, row)?,
        began: row.get()?,
        trusted: row.get()?,
        full_pass: row.get()?,
        misses: row.get()?,
        rechecks: row.get()?,
    })
}

fn finding(row: &mut Row) -> Result<OpenFinding> {
    Ok(OpenFinding {
        cause: row.word()?,
        release: row.get()?,
        since: row.get()?,
        pages: row.json()?,
        approximate: row.get()?,
        approximate_in: row.get()?,
    })
}
