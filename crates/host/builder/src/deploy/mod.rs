//! Takes a release to devices: writes its files, signs it, and makes identities, counters and
//! cards.

mod card;
mod card_file;
mod counter;
mod data;
mod folder;
mod identity;
mod provision;
mod release_key;
mod scripts;
mod sign;

pub use card::{Card, OldVault};
pub use counter::write_counter;
pub use identity::{CheckIn, Id, Identity, MacAddress, StaticIp};
pub use provision::{Outcome, Provisioning, Rotation};
pub use release_key::sign_manifest;
pub use sign::{SignedFiles, Signing};
