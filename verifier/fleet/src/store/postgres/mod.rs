//! The store on a PostgreSQL server, which any number of watchers can share.

mod connection;
mod hosts;
mod lease;
mod password;
mod schema;
mod server;
mod settings;
mod sql;
mod store;
mod tls;

pub use schema::{create, set_aside};
pub use server::Server;
pub use store::Postgres;
