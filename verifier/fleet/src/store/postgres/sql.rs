//! Runs statements on PostgreSQL. Statements that give no rows are pipelined.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::pin::{Pin, pin};

use anyhow::{Result, ensure};
use bytes::BytesMut;
use futures_util::future::{FutureExt, maybe_done};
use futures_util::stream::StreamExt;
use tokio_postgres::Statement;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::connection::Connection;
use crate::store::sql::{Row, Sql, TakeRow, Value, values};
use crate::store::{Access, StoreError};

/// The key of the advisory lock that orders all writers. No lease's lock has this key.
const WRITING: i64 = i64::from_be_bytes(*b"HYDRA\0\0\0");

/// How many statements, and how many of their bytes, may be on their way.
const MOST_UNANSWERED: usize = 1000;
const MOST_UNANSWERED_BYTES: usize = 4 << 20;

const ROWS_PER_WAIT: usize = 512;

type Answer<'a, T> = Pin<Box<dyn Future<Output = Result<T, tokio_postgres::Error>> + 'a>>;

/// A transaction, which is rolled back if it is dropped before its commit.
pub struct Transaction<'a> {
    connection: &'a Connection,
    unanswered: RefCell<Vec<Answer<'static, ()>>>,
    unanswered_bytes: Cell<usize>,
    /// After an error the server treats a commit as a rollback, and still reports success.
    has_failed: Cell<bool>,
    is_open: bool,
}

/// Polls a request once, so that the driver sends it now, and requests keep the order of the calls.
fn send<'a, T: 'a>(
    request: impl Future<Output = Result<T, tokio_postgres::Error>> + 'a,
) -> Answer<'a, T> {
    let mut request = Box::pin(maybe_done(request));
    request.as_mut().now_or_never();
    Box::pin(async move {
        request.as_mut().await;
        request.as_mut().take_output().expect("it is done")
    })
}

impl<'a> Transaction<'a> {
    /// Opens no transaction, so that each statement takes effect at once.
    pub fn autocommit(connection: &'a Connection) -> Self {
        Self {
            connection,
            unanswered: RefCell::default(),
            unanswered_bytes: Cell::new(0),
            has_failed: Cell::new(false),
            is_open: false,
        }
    }

    pub fn begin(connection: &'a Connection, access: Access) -> Result<Self> {
        // A writer that is suspended must not hold the others up for good.
        const WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
                             SET LOCAL idle_in_transaction_session_timeout = '1min'";
        let mut transaction = Self::autocommit(connection);
        transaction.is_open = true;
        transaction.script(&match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".into(),
            Access::Record => format!("{WRITE}; SELECT pg_advisory_xact_lock_shared({WRITING})"),
            Access::Write => format!("{WRITE}; SELECT pg_advisory_xact_lock({WRITING})"),
        })?;
        Ok(transaction)
    }

    /// Runs several statements that have no parameters.
    pub fn script(&self, statements: &str) -> Result<()> {
        self.wait(send(self.connection.client.batch_execute(statements)))
    }

    /// Waits for the answers to all earlier requests, and then for `last`.
    fn wait<T>(&self, last: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let earlier = self.unanswered.take();
        self.unanswered_bytes.set(0);
        let answered = self.connection.wait(async {
            for answer in earlier {
                answer.await?;
            }
            last.await
        });
        answered.inspect_err(|_| self.has_failed.set(true))
    }

    fn statement(&self, text: &str) -> Result<Statement> {
        if let Some(statement) = self.connection.prepared(text) {
            return Ok(statement);
        }
        self.wait(async { Ok(()) })?;
        self.connection.prepare(text).inspect_err(|_| self.has_failed.set(true))
    }
}

impl Sql for Transaction<'_> {
    fn run(&self, statement: &str, values: &[Value]) -> Result<()> {
        let size = |value: &Value| if let Value::Blob(bytes) = value { bytes.len() } else { 64 };
        self.unanswered_bytes.update(|bytes| bytes + values.iter().map(size).sum::<usize>());
        let client = self.connection.client.clone();
        let statement = self.statement(statement)?;
        let values = values.to_vec();
        let answer = send(async move { client.execute_raw(&statement, values).await.map(drop) });
        if self.unanswered.borrow().len() >= MOST_UNANSWERED
            || self.unanswered_bytes.get() >= MOST_UNANSWERED_BYTES
        {
            return self.wait(answer);
        }
        self.unanswered.borrow_mut().push(answer);
        Ok(())
    }

    fn each(&self, query: &str, values: &[Value], take: TakeRow) -> Result<()> {
        let statement = self.statement(query)?;
        let rows = self.wait(send(self.connection.client.query_raw(&statement, values)))?;
        // Pieces of references are large, so they come one at a time and few are in memory.
        let is_large = statement.columns().iter().any(|column| column.name() == "file");
        let mut batches = pin!(rows.ready_chunks(if is_large { 1 } else { ROWS_PER_WAIT }));
        let columns = |row: tokio_postgres::Row| (0..row.len()).map(|n| row.try_get(n)).collect();
        loop {
            let batch: Vec<Vec<Value>> = self.wait(async {
                let rows = batches.next().await.unwrap_or_default();
                rows.into_iter().map(|row| row.and_then(columns)).collect()
            })?;
            if batch.is_empty() {
                return Ok(());
            }
            batch.into_iter().try_for_each(|values| take(Row(values.into_iter())))?;
        }
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        ensure!(!self.has_failed.get(), StoreError::Failed("the transaction has failed".into()));
        self.script("COMMIT")?;
        self.is_open = false;
        Ok(())
    }

    fn among(&self, parameter: usize) -> String {
        format!("= ANY(${parameter})")
    }

    fn stamp(&self) -> &'static str {
        "txid_current()"
    }

    fn resume_numbers(&self, table: &str, last: i64) -> Result<()> {
        let column = if table == "releases" { "rowid" } else { "number" };
        // The sequence never moves back, because a rollback does not undo `setval`.
        let statement = "SELECT setval(name, greatest(nextval(name), $3::bigint + 1), false)
                         FROM pg_get_serial_sequence($1, $2) AS name";
        self.run(statement, values![table, column, last])
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.unanswered.take();
            let _ = self.script("ROLLBACK");
        }
    }
}

impl ToSql for Value {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
            Self::List(list) => list.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(match *kind {
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::BYTEA => Self::Blob(raw.into()),
            _ => Self::Text(String::from_sql(kind, raw)?),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::INT8 | Type::BOOL | Type::BYTEA | Type::TEXT)
    }
}
