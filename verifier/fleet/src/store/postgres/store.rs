//! The [`Store`] on PostgreSQL: a session that reconnects when it breaks.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::connection::Connection;
use super::server::Server;
use super::sql::Transaction;
use super::{lease, schema};
use crate::model::WatcherInfo;
use crate::store::sql::{Sql, malformed};
use crate::store::sqlite::{self, Purpose};
use crate::store::{Access, Begun, KeyDigest, Lease, Mark, Store, StoreError, copy};

pub struct Postgres {
    server: Server,
    connection: Connection,
    reconnections: u64,
}

impl Postgres {
    /// Connects, and migrates a schema of an earlier version.
    pub fn open(server: &Server) -> Result<Self> {
        Ok(Self { server: server.clone(), connection: connect(server)?, reconnections: 0 })
    }

    fn reconnect_if_unfit(&mut self, access: Access) -> Result<()> {
        let needs_primary = access != Access::Read && self.connection.is_read_only;
        if needs_primary {
            self.server = self.server.on_primary();
        }
        // A session that was idle while the server restarted is found to be dead only by using it.
        if needs_primary || self.connection.wait(self.connection.client.check_connection()).is_err()
        {
            self.connection = connect(&self.server)?;
            self.reconnections += 1;
        }
        Ok(())
    }
}

fn connect(server: &Server) -> Result<Connection> {
    let connection = Connection::open(server)?;
    ensure!(
        schema::migrate(&connection, server)?,
        StoreError::Failed(format!(
            "there is no fleet at {server}; start one with `device add`, `migrate` or `restore`"
        ))
    );
    Ok(connection)
}

impl Store for Postgres {
    fn begin(&mut self, access: Access) -> Result<Begun<'_>> {
        self.reconnect_if_unfit(access)?;
        let connection = self.reconnections;
        let sql: Box<dyn Sql> = Box::new(Transaction::begin(&self.connection, access)?);
        // A writer's own id is above those in its snapshot.
        let own = if access == Access::Read { "0" } else { sql.stamp() };
        let query = format!(
            "SELECT {}, txid_snapshot_xmin(seen), greatest(txid_snapshot_xmax(seen), {own})
             FROM txid_current_snapshot() AS seen",
            lease::NOW
        );
        let mut rows = sql.rows(&query, &[], |row| {
            Ok((row.get()?, Mark { connection, low: row.get()?, high: row.get()? }))
        })?;
        let (steady_ms, mark) = rows.pop().ok_or_else(malformed)?;
        Ok(Begun { watchers: lease::watchers(&*sql)?, sql, steady_ms, mark })
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn lease(&mut self, watcher: &WatcherInfo, time: Duration) -> Result<Option<Box<dyn Lease>>> {
        Ok(Some(Box::new(lease::take(&self.server, watcher, time)?)))
    }

    fn backup(&mut self, to: &Path) -> Result<()> {
        let from = self.begin(Access::Read)?.sql;
        let mut fill = |to: &dyn Sql| copy::replace_all(&*from, to).map(drop);
        let is_new = sqlite::create(to, Purpose::Backup, &mut fill)?;
        ensure!(is_new, "{} exists already; give the backup a new name", to.display());
        Ok(())
    }

    /// Clears the flag and erases nothing, because the server never had a key in the clear.
    fn scrub(&mut self) -> Result<()> {
        let transaction = self.begin(Access::Write)?.sql;
        transaction.run("UPDATE fleet SET has_residue = 0", &[])?;
        transaction.commit()
    }

    /// Returns no keys. A server has only the table `spent_keys`, which `restore` keeps.
    fn logged_spent_keys(&self, _: &str) -> Result<BTreeSet<KeyDigest>> {
        Ok(BTreeSet::new())
    }

    fn log_spent_keys(&self, _: &str, _: &BTreeSet<KeyDigest>) -> Result<()> {
        Ok(())
    }
}
