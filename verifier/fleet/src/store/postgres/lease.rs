//! A watcher's lease: a row that the watcher keeps renewing, and two advisory locks.
//!
//! The server drops the locks when the watcher dies, and the row expires when the watcher hangs. A
//! watcher that cannot record releases the second lock, which needs no room on the disk.
//!
//! Rows come and go only under [`Access::Write`]. So while any watcher records, all watchers agree
//! on which of them has each device.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::connection::Connection;
use super::server::Server;
use super::sql::Transaction;
use crate::model::{WatcherInfo, WatcherState, millis};
use crate::store::sql::{Json, Sql, values};
use crate::store::{Access, Lease};
use crate::sync::lock;

/// The server's clock, in milliseconds.
pub const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// The longest time between renewals. Each renewal also checks the other watchers' leases.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

/// The watcher's side of the lease. The [`Renewer`]'s thread ends when this is dropped.
pub struct LeaseHandle {
    run: i64,
    shared: Arc<Shared>,
    wake: mpsc::SyncSender<()>,
}

struct Shared {
    wants_to_vouch: AtomicBool,
    problem: Mutex<Option<String>>,
}

/// Keeps the lease on a thread of its own, so that the watcher never waits for the server.
struct Renewer {
    server: Server,
    watcher: WatcherInfo,
    time: Duration,
    shared: Arc<Shared>,
    connection: Connection,
    is_vouching: bool,
    /// After an outage of the server, the other watchers get until then to reconnect as well.
    no_takeover_before: Instant,
}

/// Returns the keys of a run's two locks: one for being alive, and one for vouching.
fn keys(run: i64) -> [i64; 2] {
    [2 * run, 2 * run + 1]
}

/// Returns every watcher that has a row.
pub fn watchers(sql: &dyn Sql) -> Result<Vec<WatcherState>> {
    let query = format!(
        "WITH held AS MATERIALIZED (
             SELECT pid, classid::bigint << 32 | objid::bigint AS key FROM pg_locks
             WHERE locktype = 'advisory' AND granted)
         SELECT run, info, joined_ms,
             {NOW} BETWEEN renewed_ms AND expires_ms AND (backend, 2 * run) IN (TABLE held),
             (backend, 2 * run + 1) IN (TABLE held)
         FROM watchers ORDER BY joined_ms, run"
    );
    sql.rows(&query, &[], |row| {
        Ok(WatcherState {
            run: row.get()?,
            info: row.json()?,
            joined_ms: row.get()?,
            is_alive: row.get()?,
            is_vouching: row.get()?,
        })
    })
}

/// Joins the watchers, and starts the thread that renews the lease.
pub fn take(server: &Server, watcher: &WatcherInfo, time: Duration) -> Result<LeaseHandle> {
    let shared = Arc::new(Shared { wants_to_vouch: true.into(), problem: Mutex::default() });
    let mut renewer = Renewer {
        server: server.clone(),
        watcher: watcher.clone(),
        time,
        shared: shared.clone(),
        connection: connect(server)?,
        is_vouching: false,
        no_takeover_before: Instant::now(),
    };
    renewer.update_vouching()?;
    renewer.renew()?;
    renewer.limit_waits()?;
    let (wake, woken) = mpsc::sync_channel(1);
    std::thread::Builder::new().spawn(move || renewer.run(&woken))?;
    Ok(LeaseHandle { run: server.run, shared, wake })
}

fn connect(server: &Server) -> Result<Connection> {
    let connection = Connection::open(server)?;
    let [alive, _] = keys(server.run);
    Transaction::autocommit(&connection)
        .script(&format!("SELECT pg_advisory_lock_shared({alive})"))?;
    Ok(connection)
}

impl Renewer {
    fn interval(&self) -> Duration {
        LONGEST_INTERVAL.min(self.time / 5)
    }

    /// Works only when woken, so that the lease expires if the rest of the watcher hangs.
    fn run(mut self, woken: &mpsc::Receiver<()>) {
        let mut due = Instant::now();
        for () in woken {
            let mut result = self.update_vouching();
            if Instant::now() >= due {
                due = Instant::now() + self.interval();
                result = self.reconnect_if_broken().and_then(|()| self.renew());
                *lock(&self.shared.problem) = None;
            }
            if let Err(error) = result {
                lock(&self.shared.problem).get_or_insert(format!("{error:#}"));
            }
        }
    }

    fn reconnect_if_broken(&mut self) -> Result<()> {
        if self.connection.is_broken() {
            self.connection = connect(&self.server)?;
            self.is_vouching = false;
            self.no_takeover_before = Instant::now() + self.time;
            self.limit_waits()?;
        }
        self.update_vouching()
    }

    /// Limits waits for locks, because a long command must not keep the lease from being renewed.
    fn limit_waits(&self) -> Result<()> {
        let statement = format!("SET lock_timeout = {}", millis(self.interval()).max(1));
        Transaction::autocommit(&self.connection).script(&statement)
    }

    fn update_vouching(&mut self) -> Result<()> {
        let wanted = self.shared.wants_to_vouch.load(SeqCst);
        let [_, key] = keys(self.server.run);
        if wanted != self.is_vouching {
            let action = if wanted { "lock" } else { "unlock" };
            let statement = format!("SELECT pg_advisory_{action}_shared({key})");
            Transaction::autocommit(&self.connection).script(&statement)?;
            self.is_vouching = wanted;
        }
        Ok(())
    }

    /// Renews the lease, joins again if the others have taken over, and removes lapsed watchers.
    fn renew(&self) -> Result<()> {
        let run = self.server.run;
        let time_ms = millis(self.time);
        let sql: &dyn Sql = &Transaction::autocommit(&self.connection);
        let statement = format!(
            "UPDATE watchers SET backend = pg_backend_pid(), renewed_ms = {NOW}, expires_ms = {NOW} + $1
             WHERE run = $2 RETURNING run"
        );
        let is_member = !sql.column::<i64>(&statement, values![time_ms, run])?.is_empty();
        let lapsed = |sql: &dyn Sql| -> Result<Vec<i64>> {
            let has_lapsed = |other: &WatcherState| {
                other.run != run && !other.is_alive && Instant::now() >= self.no_takeover_before
            };
            Ok(watchers(sql)?.into_iter().filter(has_lapsed).map(|other| other.run).collect())
        };
        let others = lapsed(sql)?;
        if is_member && others.is_empty() {
            return Ok(());
        }
        for other in others {
            // The lapsed watcher may have hung while it held a lock, so end its sessions. Another
            // user's sessions cannot be ended, but their transactions time out.
            let query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                         WHERE application_name = $1 AND usename = current_user";
            sql.column::<bool>(query, values![format!("{}{other}", Server::APPLICATION)])?;
        }
        let change: Box<dyn Sql> = Box::new(Transaction::begin(&self.connection, Access::Write)?);
        change.run("DELETE FROM watchers WHERE run = ANY($1)", values![&lapsed(&*change)?[..]])?;
        let statement = format!(
            "INSERT INTO watchers VALUES ($1, $2, pg_backend_pid(), {NOW}, {NOW}, {NOW} + $3)
             ON CONFLICT DO NOTHING"
        );
        change.run(&statement, values![run, Json(&self.watcher), time_ms])?;
        change.commit()
    }
}

impl LeaseHandle {
    fn set_vouching(&self, wanted: bool) {
        if self.shared.wants_to_vouch.swap(wanted, SeqCst) != wanted {
            self.renew();
        }
    }
}

impl Lease for LeaseHandle {
    fn run(&self) -> i64 {
        self.run
    }

    fn renew(&self) {
        // A full channel means that the thread has been woken already.
        let _ = self.wake.try_send(());
    }

    fn problem(&self) -> Option<String> {
        lock(&self.shared.problem).clone()
    }

    fn stop_vouching(&self) {
        self.set_vouching(false);
    }

    fn vouch(&self) -> bool {
        self.set_vouching(true);
        true
    }
}
