//! A test rig: the device's own logic against a model of memory, time and storage.
//!
//! The simulator runs on the host, for tests, demos and machines without the SDK. It proves nothing
//! about isolation, so its replies carry the authenticated platform `simulator`.

mod card;
mod device;
mod enrol;
mod example;
mod link;
mod machine;
mod publisher;
mod recovery;
mod server;
mod token;
mod vault;

pub use card::{Behaviour, Card, image};
pub use device::{Device, Release};
pub use enrol::id;
pub use example::{
    EXAMPLE_TABLE_PAGES, example_offers, example_reference, example_release, example_replicas,
    example_vault,
};
pub use link::{Faults, Link};
pub use publisher::{Publisher, write_release};
pub use server::Server;
pub use token::with_token;
pub use vault::VaultHardware;

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("a simulated device has panicked")
}
