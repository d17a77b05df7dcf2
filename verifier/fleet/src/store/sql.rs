//! Statements and their values, in the SQL that both SQLite and PostgreSQL accept.
//!
//! Parameters are `$1`, `$2` and so on, and must first appear in that order.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StoreError;
use crate::model::{Time, word};

const ROWS_PER_INSERT: usize = 64;

/// Receives the rows of a query, one at a time.
pub type TakeRow<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

/// One transaction, whose changes all happen on [`commit`](Self::commit), or not at all.
pub trait Sql {
    /// Runs a statement, perhaps without waiting. Its error may then come from a later call.
    fn run(&self, statement: &str, values: &[Value]) -> Result<()>;

    /// Runs a query, and passes its rows to `take` as they come.
    fn each(&self, query: &str, values: &[Value], take: TakeRow) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;

    /// Returns the SQL that follows an expression to test whether it is in the list `$parameter`.
    fn among(&self, parameter: usize) -> String;

    /// Returns an expression for this transaction's [stamp](super::Mark).
    fn stamp(&self) -> &'static str;

    /// Makes the next new row of a table get a number above `last`.
    fn resume_numbers(&self, table: &str, last: i64) -> Result<()>;
}

/// A parameter, or one column of a row.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
    /// A list is valid only as the parameter of [`Sql::among`].
    List(Vec<Value>),
}

/// The columns that have not been read yet.
pub struct Row(pub std::vec::IntoIter<Value>);

pub struct Json<T>(pub T);

/// A column that holds a variant without fields, as JSON spells it.
pub struct Word<T>(pub T);

/// Converts its arguments to the parameters of a statement.
macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::Value::from($value)),*] };
}
pub(super) use values;

impl dyn Sql + '_ {
    pub(super) fn rows<T>(
        &self,
        query: &str,
        values: &[Value],
        mut read: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(query, values, &mut |mut row| read(&mut row).map(|item| rows.push(item)))?;
        Ok(rows)
    }

    /// Returns the first column of each row.
    pub(super) fn column<T: FromValue>(&self, query: &str, values: &[Value]) -> Result<Vec<T>> {
        self.rows(query, values, Row::get)
    }

    /// Returns the first column of the only row.
    pub(super) fn value<T: FromValue>(&self, query: &str, values: &[Value]) -> Result<T> {
        self.column(query, values)?.pop().ok_or_else(malformed)
    }

    /// Runs `head VALUES rows tail`, in few statements. Each row has `width` of the `values`.
    pub(super) fn insert(
        &self,
        (head, tail): (&str, &str),
        width: usize,
        values: &[Value],
    ) -> Result<()> {
        let statement = |rows: usize| {
            let row = |row: usize| {
                let parameters = (1..=width).map(|column| format!("${}", row * width + column));
                format!("({})", Vec::from_iter(parameters).join(","))
            };
            format!("{head} VALUES {} {tail}", Vec::from_iter((0..rows).map(row)).join(","))
        };
        // Only two sizes of statement are used, because each statement is prepared and cached.
        let (many, rest) = values.split_at(values.len() - values.len() % (width * ROWS_PER_INSERT));
        for (values, rows) in [(many, ROWS_PER_INSERT), (rest, 1)] {
            if !values.is_empty() {
                let statement = statement(rows);
                values.chunks(width * rows).try_for_each(|chunk| self.run(&statement, chunk))?;
            }
        }
        Ok(())
    }
}

impl Row {
    pub fn get<T: FromValue>(&mut self) -> Result<T> {
        self.0.next().and_then(T::from_value).ok_or_else(malformed)
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.get().map(|Json(value)| value)
    }

    pub fn word<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.get().map(|Word(value)| value)
    }
}

pub fn malformed() -> anyhow::Error {
    let message = "the fleet's database has a row that is missing or malformed; `restore` a backup";
    StoreError::Damaged(message.into()).into()
}

/// A `WHERE` clause with only the conditions that were asked for, so that their indexes are used.
#[derive(Default)]
pub struct Conditions {
    clauses: String,
    values: Vec<Value>,
}

impl Conditions {
    /// Adds the condition `test value`, unless the value is `None`.
    pub fn and(mut self, test: &str, value: Option<impl Into<Value>>) -> Self {
        if let Some(value) = value {
            self.values.push(value.into());
            self.clauses += &format!(" AND {test} ${}", self.values.len());
        }
        self
    }

    /// Adds the condition that `column` is in `list`, unless the list is empty.
    pub fn among(mut self, sql: &dyn Sql, column: &str, list: Vec<Value>) -> Self {
        if !list.is_empty() {
            self.values.push(Value::List(list));
            self.clauses += &format!(" AND {column} {}", sql.among(self.values.len()));
        }
        self
    }

    /// Returns the rows of `select` that meet the conditions, in `order`.
    pub fn rows<T>(
        mut self,
        sql: &dyn Sql,
        (select, order): (&str, &str),
        limit: Option<u32>,
        read: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.values.push(limit.map_or(i64::MAX, i64::from).into());
        let clauses = self.clauses;
        let last = self.values.len();
        let query = format!("{select} WHERE true{clauses} ORDER BY {order} LIMIT ${last}");
        sql.rows(&query, &self.values, read)
    }
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

/// Implements conversions. Each line has a type, its variant, and a function for each direction.
macro_rules! columns {
    ($($type:ty, $variant:ident, $into:expr, $from:expr;)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant($into(value))
            }
        }

        impl FromValue for $type {
            fn from_value(value: Value) -> Option<Self> {
                if let Value::$variant(inner) = value { $from(inner) } else { None }
            }
        }
    )*};
}

columns! {
    i64, Integer, i64::from, Some;
    u32, Integer, i64::from, |number: i64| number.try_into().ok();
    bool, Integer, i64::from, |number: i64| Some(number != 0);
    Time, Integer, |time: Time| time.0, |number: i64| Some(Time(number));
    String, Text, String::from, Some;
    Vec<u8>, Blob, Vec::from, Some;
    [u8; 32], Blob, Vec::from, |bytes: Vec<u8>| bytes.try_into().ok();
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&[i64]> for Value {
    fn from(numbers: &[i64]) -> Self {
        Self::List(numbers.iter().copied().map(Self::Integer).collect())
    }
}

impl<T: Clone + Into<Value>> From<&T> for Value {
    fn from(value: &T) -> Self {
        value.clone().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: Serialize> From<Json<T>> for Value {
    fn from(Json(value): Json<T>) -> Self {
        Self::Text(serde_json::to_string(&value).expect("the model's types are valid JSON"))
    }
}

impl<T: DeserializeOwned> FromValue for Json<T> {
    fn from_value(value: Value) -> Option<Self> {
        serde_json::from_str(&String::from_value(value)?).ok().map(Self)
    }
}

impl<T: Serialize> From<Word<T>> for Value {
    fn from(Word(variant): Word<T>) -> Self {
        Self::Text(word(variant))
    }
}

impl<T: DeserializeOwned> FromValue for Word<T> {
    fn from_value(value: Value) -> Option<Self> {
        serde_json::from_value(String::from_value(value)?.into()).ok().map(Self)
    }
}
