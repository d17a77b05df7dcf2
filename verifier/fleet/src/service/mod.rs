//! What the watcher and its web server both build on.

pub mod credentials;
pub mod health;
pub mod worker;
