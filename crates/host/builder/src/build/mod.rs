//! Builds a release from a description with `hydra:` extensions. `release` has the steps in order.
//!
//! A feature usually has two files. The one that ends in `_plan` reads the description, and the
//! other edits the image that the Microkit tool has made from it.

mod claims;
mod coverage;
mod crash_plan;
mod crashes;
mod data_regions;
mod editor;
mod expand;
mod fills;
mod health;
mod health_plan;
mod layout;
mod live;
mod live_plan;
mod locks;
mod parts;
mod plan;
mod programs;
mod ram;
mod recovery;
mod recovery_plan;
mod reference;
mod region_list;
mod region_plan;
mod release;
mod replicas;
mod sdk;
mod store_plan;
mod stores;
mod vault_plan;
mod voters;

#[cfg(test)]
pub(crate) use editor::Editor;
pub use layout::Layout;
pub(crate) use live_plan::LIVE_STATE;
pub(crate) use parts::CLIENTS_MAC;
pub(crate) use programs::{load_programs, search_path};
pub use ram::RamUse;
pub use release::{Inputs, Release};
pub(crate) use sdk::Sdk;
