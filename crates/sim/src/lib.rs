//! A test rig: the device's own logic against a model of memory, time and storage.
//!
//! It proves nothing about isolation. Its replies carry the authenticated platform `simulator`.

mod device;
mod example;
mod link;
mod machine;
mod server;

pub use device::Device;
pub use example::{EXAMPLE_TABLE_PAGES, enrol, example_reference};
pub use link::{Faults, Link};
pub use server::Server;
