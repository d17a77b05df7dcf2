//! Builds a bootable image and its reference. `docs/images.md` explains the steps.

pub mod audit;
mod board;
mod capdl;
mod coverage;
pub mod deploy;
mod editor;
mod elf;
mod expand;
mod fills;
pub mod integrate;
mod layout;
mod locks;
mod parts;
mod plan;
mod ram;
mod ranges;
mod reference;
mod release;
mod sdk;
mod system;
mod target;
mod targets;

#[doc(hidden)]
pub use capdl::structure;
pub use elf::Program;
pub use layout::Layout;
pub use plan::window;
pub use ram::RamUse;
pub use release::{Inputs, Release};
