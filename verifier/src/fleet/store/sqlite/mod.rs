//! The store in one SQLite file.

mod connection;
mod copy;
mod devices;
mod file;
mod history;
mod lock;
mod policy;
mod schema;
mod spent_log;
mod sql;
mod store;
mod transaction;

pub use copy::Staged;
pub use store::Sqlite;
