//! From a description with `hydra:` extensions to a release. `release` has the steps in order.

mod claims;
mod coverage;
mod crash_plan;
mod crashes;
mod data_targets;
mod editor;
mod expand;
mod fills;
mod health;
mod health_plan;
mod layout;
mod locks;
mod parts;
mod plan;
mod programs;
mod ram;
mod recovery;
mod recovery_plan;
mod reference;
mod release;
mod replicas;
mod sdk;
mod store_plan;
mod stores;
mod supervised;
mod target;
mod targets;
mod vault;
mod vault_plan;
mod voters;

#[cfg(test)]
pub(crate) use editor::Editor;
pub use layout::Layout;
pub(crate) use programs::{load_programs, search_path};
pub use ram::RamUse;
pub use release::{Inputs, Release};
