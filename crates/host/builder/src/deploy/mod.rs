//! Takes a release to devices: writes its files, signs it, and makes identities, counters and
//! cards.

mod card;
mod card_file;
mod counter;
mod data;
mod folder;
mod identity;
mod partition_table;
mod provision;
mod release_key;
mod scripts;
mod shared_disk;
mod sign;
mod sign_data;

pub use card::{Card, OldVault};
pub use counter::write_counter;
pub use data::DataFiles;
pub(crate) use folder::{empty_tree, make_folder};
pub use identity::{CheckIn, Id, Identity, MacAddress, StaticIp};
pub use provision::{Outcome, Provisioning, Rotation};
pub use release_key::ReleaseKey;
pub(crate) use scripts::Scripts;
pub use sign::{SignedFiles, Signing};
pub use sign_data::DataSigning;
