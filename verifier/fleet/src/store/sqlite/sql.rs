//! Runs statements on SQLite, and adds advice for the user to its errors.

use std::path::Path;

use anyhow::{Error, Result};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, ToSql, params_from_iter};

use crate::store::StoreError;
use crate::store::sql::{Row, Sql, TakeRow, Value, malformed, values};

pub struct Transaction<'a> {
    pub inner: rusqlite::Transaction<'a>,
    pub path: &'a Path,
    pub writes: bool,
}

impl Sql for Transaction<'_> {
    fn run(&self, statement: &str, values: &[Value]) -> Result<()> {
        self.each(statement, values, &mut |_| Ok(()))
    }

    fn each(&self, query: &str, values: &[Value], take: TakeRow) -> Result<()> {
        let explained = |error: rusqlite::Error| explain(self.path, &error);
        let mut statement = self.inner.prepare_cached(query).map_err(explained)?;
        let width = statement.column_count();
        let mut rows = statement.query(params_from_iter(values)).map_err(explained)?;
        while let Some(row) = rows.next().map_err(explained)? {
            let mut values = Vec::with_capacity(width);
            for column in 0..width {
                values.push(match row.get_ref(column).map_err(explained)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) => Value::Integer(number),
                    ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
                    text => text.as_str().map_err(|_| malformed())?.into(),
                });
            }
            take(Row(values.into_iter()))?;
        }
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<()> {
        if self.writes {
            self.run("UPDATE fleet SET commits = commits + 1", &[])?;
        }
        self.inner.commit().map_err(|error| explain(self.path, &error))
    }

    fn among(&self, parameter: usize) -> String {
        format!("IN (SELECT value FROM json_each(${parameter}))")
    }

    fn stamp(&self) -> &'static str {
        "(SELECT commits FROM fleet)"
    }

    fn resume_numbers(&self, table: &str, last: i64) -> Result<()> {
        self.run("DELETE FROM sqlite_sequence WHERE name = $1", values![table])?;
        self.run("INSERT INTO sqlite_sequence VALUES ($1, $2)", values![table, last])
    }
}

impl ToSql for Value {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => rusqlite::types::Null.to_sql(to),
            Self::Integer(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
            Self::Blob(bytes) => bytes.to_sql(to),
            Self::List(list) => serde_json::to_string(list).unwrap_or_default().to_sql(to),
        }
    }
}

pub fn explain(path: &Path, error: &rusqlite::Error) -> Error {
    let fix = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            "check that its disk has room. What was recorded before is safe"
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
            "run this as its owner, who must be able to write its folder and its disk"
        }
        Some(ErrorCode::DatabaseBusy) => "try again when the other program has finished",
        Some(ErrorCode::NotADatabase) => "check --db",
        Some(ErrorCode::OutOfMemory) => "give this program more memory. The database is unharmed",
        Some(ErrorCode::DatabaseCorrupt) => "it is damaged, so `restore` a backup",
        _ => "this change was not stored, and what was recorded before is safe",
    };
    StoreError::Failed(format!("{}: {error}; {fix}", path.display())).into()
}
