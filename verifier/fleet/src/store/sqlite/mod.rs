//! The store in one SQLite file.

mod connection;
mod copy;
mod file;
mod lock;
mod schema;
mod spent_log;
mod sql;
mod store;

pub use connection::{Purpose, create};
pub use copy::{Staged, free_name};
pub use file::is_writable;
pub use store::Sqlite;
