//! From a release to devices: its files, their identities, their counters and its signature.

mod counter;
mod data;
mod folder;
mod identity;
mod provision;
mod sign;

pub use counter::write_counter;
pub use identity::{CheckIn, Id, Identity, MacAddress, StaticIp};
pub use provision::{Outcome, Provisioning, Rotation};
pub use sign::Signing;
