//! Copies a whole fleet from one store to another, and checks the copy.

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{Context, SHA256};

use crate::store::sql::{Sql, Value};

/// The tables and columns to copy. Each table comes after those that it refers to. Leases and
/// stamps are left out, because they mean nothing in another store.
pub const TABLES: [(&str, &str); 21] = [
    ("fleet", "revision, watched_ms, alerting, signing_key, key_check, key_source"),
    (
        "releases",
        "rowid, id, name, bytes, added, retired, unmeasured_code, not_measured, assumptions",
    ),
    ("reference_files", "release, regions, file"),
    ("reference_pieces", "release, number, file"),
    ("groups", "name"),
    (
        "devices",
        "number, id, group_name, platform, address, generation, key, key_digest, edited, rechecks, \
         seen, looks, logged, announced",
    ),
    ("pulses", "device, run, began_ms, expires_ms, attested, trusted, full_pass, misses, rechecks"),
    ("spent_keys", "digest"),
    ("given_bytes", "number, device, release, part, bytes, tentative"),
    ("assignments", "number, release, device, group_name"),
    ("withdrawals", "release, device, group_name"),
    ("findings", "device, cause, release, since, pages, rough, rough_in"),
    ("events", "number, device, time, kind, verdict, text, pages, operator, watched_ms"),
    ("alerts", "number, id, time, device, device_id, kind, verdict, state, body, watched_ms"),
    ("jobs", "device, pending, job"),
    ("rollouts", "group_name, rollout"),
    ("packages", "release, signed, image"),
    ("data_packages", "device, release, package"),
    (
        "secrets",
        "device, pd, name, secret, boot_id, refusal, held, for_group, only_in_group, allows_unsigned_key",
    ),
    ("vaults", "device, fingerprint, doubt, proof_limit"),
    ("ledger", "number, id, entry"),
];

/// The numbers in use in each table that numbers its own rows. A removed device's alerts keep its
/// number in use.
const NUMBERED: [(&str, &str); 6] = [
    ("releases", "SELECT rowid FROM releases"),
    ("devices", "SELECT number FROM devices UNION ALL SELECT device FROM alerts"),
    ("given_bytes", "SELECT number FROM given_bytes"),
    ("events", "SELECT number FROM events"),
    ("alerts", "SELECT number FROM alerts"),
    ("ledger", "SELECT number FROM ledger"),
];

/// Rows are written once so many of their bytes have been read.
const BATCH_BYTES: usize = 1 << 18;

/// A checksum of a table's rows that does not depend on their order.
#[derive(Default, PartialEq)]
struct Checksum {
    rows: u64,
    sum_of_digests: u128,
}

impl Checksum {
    /// Adds a row, and returns its size in bytes.
    fn add(&mut self, row: &[Value]) -> usize {
        let mut digest = Context::new(&SHA256);
        let mut size = 0;
        for value in row {
            let (kind, bytes) = match value {
                Value::Null | Value::List(_) => (0, &[][..]),
                Value::Integer(number) => (1, &number.to_be_bytes()[..]),
                Value::Text(text) => (2, text.as_bytes()),
                Value::Blob(bytes) => (3, &bytes[..]),
            };
            [&[kind][..], &bytes.len().to_be_bytes(), bytes].iter().for_each(|b| digest.update(b));
            size += bytes.len();
        }
        let digest = *digest.finish().as_ref().first_chunk().expect("it has 32 bytes");
        self.sum_of_digests = self.sum_of_digests.wrapping_add(u128::from_be_bytes(digest));
        self.rows += 1;
        size
    }
}

/// Replaces the rows of `to` by those of `from`, and reads them back. Returns the number of rows.
pub fn replace_all(from: &dyn Sql, to: &dyn Sql) -> Result<u64> {
    TABLES.iter().rev().try_for_each(|(table, _)| to.run(&format!("DELETE FROM {table}"), &[]))?;
    let mut rows = 0;
    for (table, columns) in TABLES {
        let select = format!("SELECT {columns} FROM {table}");
        let head = format!("INSERT INTO {table} ({columns})");
        let width = columns.split(',').count();
        let mut read = Checksum::default();
        let mut batch = Vec::new();
        let mut size = 0;
        from.each(&select, &[], &mut |row| {
            size += read.add(row.0.as_slice());
            batch.extend(row.0);
            if size >= BATCH_BYTES {
                size = 0;
                to.insert((&head, ""), width, &std::mem::take(&mut batch))?;
            }
            Ok(())
        })?;
        to.insert((&head, ""), width, &batch)?;

        let mut written = Checksum::default();
        to.each(&select, &[], &mut |row| {
            written.add(row.0.as_slice());
            Ok(())
        })?;
        ensure!(
            written == read,
            "the copy of `{table}` differs from the original, and was not kept"
        );
        rows += read.rows;
    }
    for (table, numbers) in NUMBERED {
        let query = format!("WITH used (n) AS ({numbers}) SELECT coalesce(max(n), 0) FROM used");
        to.resume_numbers(table, to.value(&query, &[])?)?;
    }
    Ok(rows)
}

/// Fails unless every row can be read.
pub fn read_all(from: &dyn Sql) -> Result<()> {
    TABLES.iter().try_for_each(|(table, columns)| {
        from.each(&format!("SELECT {columns} FROM {table}"), &[], &mut |_| Ok(()))
    })
}
