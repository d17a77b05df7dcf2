//! The file's version, and the steps that bring an older one up to date.

use std::path::Path;

use anyhow::{Result, ensure};
use hydra_files::Reference;
use rusqlite::{Connection, TransactionBehavior};

use crate::store::sql::{Json, values};
use crate::store::{check_version, key_digest};

/// Step `n` turns version `n` into the next. A released step is never edited.
pub const MIGRATIONS: &[&str] = &[
    include_str!("1.sql"),
    include_str!("2.sql"),
    include_str!("3.sql"),
    include_str!("4.sql"),
    include_str!("5.sql"),
    include_str!("6.sql"),
];

pub const APPLICATION_ID: i32 = i32::from_be_bytes(*b"HYDR");

/// Returns the version, or zero for an empty file. Fails if the file is no fleet's, or too new.
pub fn version(connection: &Connection, path: &Path, steps: &[&str]) -> Result<usize> {
    let (application, version, tables): (i32, u32, i64) = connection.query_row(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    let name = path.display();
    ensure!(
        application == APPLICATION_ID || (application, version, tables) == (0, 0, 0),
        "{name}: it is some other program's database; check --db"
    );
    check_version(name, version as usize, steps.len())?;
    Ok(version as usize)
}

/// Takes all missing steps, or none.
pub fn migrate(connection: &mut Connection, path: &Path, steps: &[&str]) -> Result<()> {
    if version(connection, path, steps)? == steps.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have got here first.
    let found = version(&transaction, path, steps)?;
    for (number, step) in steps.iter().enumerate().skip(found) {
        transaction.execute_batch(step)?;
        match number + 1 {
            3 => note_what_is_left_out(&transaction, path)?,
            4 => digest_keys(&transaction)?,
            _ => {}
        }
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", steps.len() as u32)?;
    Ok(transaction.commit()?)
}

/// Copies into `releases` what each release leaves unmeasured. Before version 3, only the stored
/// references had that.
fn note_what_is_left_out(connection: &Connection, path: &Path) -> Result<()> {
    let mut files = connection.prepare("SELECT release, file FROM reference_files")?;
    let mut rows = files.query([])?;
    while let Some(row) = rows.next()? {
        // A damaged reference gives no verdict, and must not keep the fleet from opening.
        if let Ok(reference) = Reference::decode(row.get_ref(1)?.as_blob()?, path) {
            connection.execute(
                "UPDATE releases SET not_measured = ?, unmeasured_code = ? WHERE id = ?",
                rusqlite::params_from_iter(values![
                    Json(reference.unmeasured()),
                    Json(&reference.coverage().unmeasured_code),
                    row.get::<_, String>(0)?,
                ]),
            )?;
        }
    }
    Ok(())
}

fn digest_keys(connection: &Connection) -> Result<()> {
    let mut query = connection.prepare("SELECT number, key FROM devices WHERE key IS NOT NULL")?;
    let keys =
        query.query_map([], |row| Ok((key_digest(&row.get::<_, Vec<u8>>(1)?), row.get(0)?)))?;
    let mut update = connection.prepare("UPDATE devices SET key_digest = ? WHERE number = ?")?;
    for pair in keys.collect::<Result<Vec<(_, i64)>, _>>()? {
        update.execute(pair)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_stored_by_version_5_is_tied_to_the_group_that_its_device_is_in() {
        let mut connection = Connection::open_in_memory().unwrap();
        let path = Path::new("f.db");
        connection
            .execute_batch(include_str!("../../../../../tests/tests/fleet/version-1.sql"))
            .unwrap();
        migrate(&mut connection, path, &MIGRATIONS[..5]).unwrap();
        let insert = "INSERT INTO secrets (device, pd, name, secret) SELECT number, 'a', 'b', x'01' FROM devices";
        connection.execute(insert, []).unwrap();

        migrate(&mut connection, path, MIGRATIONS).unwrap();
        let query = "SELECT for_group, only_in_group = group_name, allows_unsigned_key
                     FROM secrets JOIN devices ON device = number";
        let row: (bool, bool, bool) =
            connection.query_row(query, [], |row| row.try_into()).unwrap();
        assert_eq!(row, (false, true, true));
    }

    #[test]
    fn a_release_stored_by_version_1_learns_what_it_leaves_out() {
        let mut connection = Connection::open_in_memory().unwrap();
        let path = Path::new("f.db");
        migrate(&mut connection, path, &MIGRATIONS[..1]).unwrap();
        let memory = |what: &str| hydra_files::Unmeasured { pd: "a".into(), what: what.into() };
        let mut coverage = hydra_files::Coverage::default();
        coverage.unmeasured_code.push(memory("plugin"));
        let reference =
            hydra_sim::example_reference(1).taken_from("image".into(), vec![memory("stack")]);
        let file = reference.with_coverage(coverage).encode();
        connection.execute("INSERT INTO releases VALUES ('r', 'r', 0, 0, NULL)", []).unwrap();
        connection.execute("INSERT INTO reference_files VALUES ('r', '[]', ?)", [file]).unwrap();

        migrate(&mut connection, path, MIGRATIONS).unwrap();
        let query =
            "SELECT not_measured ->> '$[0].what', unmeasured_code ->> '$[0].what' FROM releases";
        let row: (String, String) = connection.query_row(query, [], |row| row.try_into()).unwrap();
        assert_eq!(row, ("stack".into(), "plugin".into()));
    }

    #[test]
    fn later_steps_keep_the_data_and_a_failed_one_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        let path = Path::new("f.db");
        migrate(&mut connection, path, MIGRATIONS).unwrap();
        connection.execute("INSERT INTO groups VALUES ('pumps')", []).unwrap();

        let next = [MIGRATIONS, &["ALTER TABLE groups ADD site TEXT DEFAULT 'north'"]].concat();
        let broken = [&next[..], &["DROP TABLE groups; nonsense"]].concat();
        assert!(migrate(&mut connection, path, &broken).is_err());
        assert_eq!(version(&connection, path, &next).unwrap(), MIGRATIONS.len());

        migrate(&mut connection, path, &next).unwrap();
        let row: (String, String) =
            connection.query_row("SELECT * FROM groups", [], |row| row.try_into()).unwrap();
        assert_eq!(row, ("pumps".into(), "north".into()));
        let refusal = migrate(&mut connection, path, MIGRATIONS).unwrap_err().to_string();
        assert!(refusal.contains("use the HYDRA release that wrote it"), "{refusal}");
    }
}
