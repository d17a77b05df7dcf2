//! The schema's version, and the steps that make it or bring it up to date.

use anyhow::{Result, ensure};

use super::connection::Connection;
use super::server::Server;
use super::sql::Transaction;
use crate::store::sql::{Sql, values};
use crate::store::{Access, Fill, check_version};

/// Step `n` turns version `n` into the next. A released step is never edited.
const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql"), include_str!("3.sql")];

/// Makes a new fleet in one transaction, or returns false if the database has a fleet.
pub fn create(server: &Server, fill: Fill) -> Result<bool> {
    let connection = Connection::open(server)?;
    let transaction = Box::new(Transaction::begin(&connection, Access::Write)?);
    if version(&*transaction, server)? > 0 {
        return Ok(false);
    }
    let sql: &dyn Sql = &*transaction;
    let query = "SELECT pg_encoding_to_char(encoding) IN ('UTF8', 'SQL_ASCII') FROM pg_database
                 WHERE datname = current_database()";
    ensure!(
        sql.value::<bool>(query, &[])?,
        "{server}: it cannot hold every name; make it with the encoding UTF8"
    );
    // An administrator may have made the schema, for a user who cannot.
    if sql.value("SELECT to_regnamespace('hydra') IS NULL", &[])? {
        transaction.script("CREATE SCHEMA hydra")?;
    }
    take_steps(&transaction, 0)?;
    fill(sql)?;
    transaction.commit().map(|()| true)
}

/// Renames a damaged fleet's schema, so that a new fleet can be made. Returns the new name.
pub fn set_aside(server: &Server) -> Result<String> {
    let connection = Connection::open(server)?;
    let transaction = Box::new(Transaction::begin(&connection, Access::Write)?);
    let sql: &dyn Sql = &*transaction;
    // The table of watchers may be what is damaged, but each watcher also holds a lock.
    let query = "SELECT count(*) FROM pg_locks JOIN pg_database ON database = pg_database.oid
                 WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted
                     AND datname = current_database()";
    ensure!(
        !sql.value::<bool>(query, &[])?,
        "{server}: a watcher is running on it; stop that first"
    );
    let query = "SELECT min(n)::bigint FROM generate_series(1, 10000) AS n
                 WHERE to_regnamespace('hydra_replaced_' || n) IS NULL";
    let name = format!("hydra_replaced_{}", sql.value::<i64>(query, &[])?);
    transaction.script(&format!("ALTER SCHEMA hydra RENAME TO {name}"))?;
    transaction.commit().map(|()| name)
}

/// Takes all missing steps, or none. Returns false if the database has no fleet.
pub fn migrate(connection: &Connection, server: &Server) -> Result<bool> {
    let found = version(&Transaction::begin(connection, Access::Read)?, server)?;
    if (1..MIGRATIONS.len()).contains(&found) {
        let transaction = Box::new(Transaction::begin(connection, Access::Write)?);
        // Another process may have got here first.
        take_steps(&transaction, version(&*transaction, server)?)?;
        transaction.commit()?;
    }
    Ok(found > 0)
}

fn take_steps(transaction: &Transaction, found: usize) -> Result<()> {
    MIGRATIONS[found..].iter().try_for_each(|step| transaction.script(step))?;
    transaction.run("UPDATE schema SET version = $1", values![MIGRATIONS.len() as i64])
}

/// Returns the schema's version, or zero if there is no fleet. Fails if the schema is too new.
fn version(sql: &dyn Sql, server: &Server) -> Result<usize> {
    let query =
        "SELECT count(*) FROM pg_tables WHERE schemaname = 'hydra' AND tablename = 'schema'";
    if !sql.value::<bool>(query, &[])? {
        return Ok(0);
    }
    let version = sql.value::<u32>("SELECT version FROM hydra.schema", &[])? as usize;
    check_version(server, version, MIGRATIONS.len()).map(|()| version)
}
