//! Runs statements, and puts SQLite's errors in the user's terms.

use std::path::Path;

use anyhow::{Error, Result};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{ErrorCode, Params, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fleet::model::{Time, word};
use crate::fleet::store::StoreError;

/// A transaction on the file at `path`.
pub struct Sql<'a> {
    pub transaction: rusqlite::Transaction<'a>,
    pub path: &'a Path,
}

impl Sql<'_> {
    pub fn run(&self, sql: &str, parameters: impl Params) -> Result<()> {
        self.change(sql, parameters).map(drop)
    }

    /// The same, which returns how many rows it changed.
    pub fn change(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        let statement = self.transaction.prepare_cached(sql);
        let changed = statement.and_then(|mut statement| statement.execute(parameters));
        changed.map_err(|error| explain(self.path, &error))
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.transaction.prepare_cached(sql);
        let rows =
            statement.and_then(|mut statement| statement.query_map(parameters, read)?.collect());
        rows.map_err(|error| explain(self.path, &error))
    }

    /// The first column of the row, if there is one.
    pub fn optional<T: FromSql>(&self, sql: &str, parameters: impl Params) -> Result<Option<T>> {
        Ok(self.rows(sql, parameters, |row| row.get(0))?.pop())
    }

    pub fn value<T: FromSql>(&self, sql: &str, parameters: impl Params) -> Result<T> {
        self.optional(sql, parameters)?.ok_or_else(|| self.missing_row())
    }

    pub fn missing_row(&self) -> Error {
        explain(self.path, &rusqlite::Error::QueryReturnedNoRows)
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
        _ => "if it is damaged, `restore` a backup",
    };
    StoreError::Failed(format!("{}: {error}; {fix}", path.display())).into()
}

/// A column that holds a variant without fields, as JSON spells it.
pub struct Word<T>(pub T);

impl<T: Serialize> ToSql for Word<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        word(&self.0).to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Word<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_value(value.as_str()?.into()).map(Self).map_err(FromSqlError::other)
    }
}

/// The conditions of a query that has only those which are asked for, so that it can use their indexes.
#[derive(Default)]
pub struct Conditions<'a> {
    clauses: Vec<&'static str>,
    values: Vec<Box<dyn ToSql + 'a>>,
}

impl<'a> Conditions<'a> {
    /// Adds `clause` if there is a value for its one parameter.
    pub fn and(mut self, clause: &'static str, value: Option<impl ToSql + 'a>) -> Self {
        if let Some(value) = value {
            self.clauses.push(clause);
            self.values.push(Box::new(value));
        }
        self
    }

    /// The rows of `select` that meet them, in `order`.
    pub fn rows<T>(
        &self,
        sql: &Sql,
        (select, order): (&str, &str),
        limit: Option<u32>,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let clauses: String = self.clauses.iter().map(|clause| format!(" AND {clause}")).collect();
        let limit = limit.map_or(-1, i64::from);
        let values = self.values.iter().map(|value| &**value).chain([&limit as &dyn ToSql]);
        let query = format!("{select} WHERE true{clauses} ORDER BY {order} LIMIT ?");
        sql.rows(&query, rusqlite::params_from_iter(values), read)
    }
}

/// A column that holds JSON.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

impl ToSql for Time {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}
