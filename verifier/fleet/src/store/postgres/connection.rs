//! A blocking session on the server. Never use or drop one in asynchronous code: it has a runtime.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Statement};

use super::hosts::{self, Failure, Session};
use super::server::Server;
use crate::store::StoreError;

/// The longest wait for an answer, which must exceed the `lock_timeout` below.
const TIMEOUT: Duration = Duration::from_secs(150);

/// Every query here goes by an index or reads a whole table. These settings tell the planner so,
/// because it would keep a plan that it made for an empty table while an import fills the table.
const SETTINGS: &str = "SET search_path = hydra; SET client_min_messages = error;
    SET lock_timeout = '2min'; SET statement_timeout = 0; SET tcp_user_timeout = '30s';
    SET tcp_keepalives_idle = '15s'; SET tcp_keepalives_interval = '5s';
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET jit = off; SET max_parallel_workers_per_gather = 0";

pub struct Connection {
    pub client: Arc<Client>,
    /// Whether the server was a standby, or otherwise read-only, when the session began.
    pub is_read_only: bool,
    statements: RefCell<HashMap<String, Statement>>,
    /// Whether an answer never came, so that the session's state is unknown.
    is_lost: Cell<bool>,
    name: String,
    /// The driver makes progress only while a caller blocks on this runtime.
    runtime: Runtime,
}

impl Connection {
    pub fn open(server: &Server) -> Result<Self> {
        let name = server.to_string();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let found = runtime.block_on(hosts::connect(server));
        let found = found.map_err(|error| StoreError::Failed(format!("{name}: {error:#}")))?;
        let Session { client, is_read_only, .. } =
            found.map_err(|failures| explain_all(&name, failures))?;
        let connection = Self {
            client: Arc::new(client),
            is_read_only,
            statements: RefCell::default(),
            is_lost: Cell::default(),
            name,
            runtime,
        };
        connection.wait(connection.client.batch_execute(SETTINGS))?;
        Ok(connection)
    }

    pub fn is_broken(&self) -> bool {
        self.is_lost.get() || self.client.is_closed()
    }

    pub fn wait<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        if self.is_lost.get() {
            return Err(silent(&self.name));
        }
        let done = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await });
        let done = done.map_err(|_| silent(&self.name));
        let done = done.and_then(|done| done.map_err(|error| explain(&self.name, error)));
        done.inspect_err(|error| {
            self.is_lost.set(matches!(error.downcast_ref(), Some(StoreError::Unreachable(_))));
        })
    }

    pub fn prepared(&self, text: &str) -> Option<Statement> {
        self.statements.borrow().get(text).cloned()
    }

    pub fn prepare(&self, text: &str) -> Result<Statement> {
        let statement = self.wait(self.client.prepare(text))?;
        self.statements.borrow_mut().insert(text.into(), statement.clone());
        Ok(statement)
    }
}

fn silent(name: &str) -> Error {
    StoreError::Unreachable(format!("{name}: the server does not answer")).into()
}

/// Returns an error that says why each host gave no session.
fn explain_all(name: &str, failures: Vec<(String, Failure)>) -> Error {
    let is_single = failures.len() == 1;
    let reasons = failures.into_iter().map(|(host, failure)| {
        let label = if is_single { name } else { &host };
        match failure {
            Failure::Driver(error) => explain(label, error).to_string(),
            Failure::Unsuitable(reason) => format!("{label}: {reason}"),
        }
    });
    let reasons = Vec::from_iter(reasons).join(". ");
    StoreError::Unreachable(if is_single { reasons } else { format!("{name}: {reasons}") }).into()
}

fn explain(name: &str, error: tokio_postgres::Error) -> Error {
    const PASSWORD: &str = "; give the password in PGPASSWORD or ~/.pgpass";
    let Some(refusal) = error.as_db_error() else {
        let cause = format!("{:#}", anyhow!(error));
        let fix = if cause.contains("password") {
            PASSWORD
        } else if cause.contains("TLS") {
            "; name the server's authority with sslrootcert, or set another sslmode"
        } else {
            ""
        };
        return StoreError::Unreachable(format!("{name}: {cause}{fix}")).into();
    };
    let fix = match *refusal.code() {
        SqlState::INVALID_PASSWORD => PASSWORD,
        SqlState::INVALID_CATALOG_NAME => "; make it with createdb",
        SqlState::INSUFFICIENT_PRIVILEGE => {
            "; use a user that owns the database, or its schema `hydra`"
        }
        SqlState::DISK_FULL => "; check that its disk has room. What was recorded before is safe",
        SqlState::LOCK_NOT_AVAILABLE => "; try again when the other program has finished",
        _ => "",
    };
    let message = format!("{name}: {}{fix}", refusal.message());
    // The server ends the session after anything worse than an error. A session that has become
    // read-only is given up too, so that the next one seeks a primary.
    let is_read_only = *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION;
    match refusal.parsed_severity() {
        Some(tokio_postgres::error::Severity::Error) if !is_read_only => {
            StoreError::Failed(message).into()
        }
        _ => StoreError::Unreachable(message).into(),
    }
}
