//! Builds a bootable image and its reference, audits the image, and prepares devices for it.
//!
//! This library runs on the host. The `hydra-image` command, the tests and the benchmarks use it.
//! `docs/reference/images.md` explains the steps. A "region" here is an attestable region where the
//! code plans measurements, and a Microkit `<memory_region>` where it reads or writes XML.
//!
//! | Module | Job |
//! |---|---|
//! | `arch`, `board` | what differs between architectures, and between boards |
//! | `description`, `elf`, `capdl` | read a system description, a program, and a finished image |
//! | `domains` | HYDRA's own domains, from their `domain.toml` files |
//! | [`audit`] | who can touch what in an image |
//! | `build` | from a description to a [`Release`] |
//! | [`integrate`] | from the user's own system to such a description |
//! | [`deploy`] | from a release to devices |
//! | `drafting`, `self_test` | a new board's file, and an image that tries its devices |

mod arch;
pub mod audit;
mod board;
mod build;
mod capdl;
mod debugger;
pub mod deploy;
mod description;
mod domains;
mod drafting;
mod elf;
pub mod integrate;
mod propose;
mod ranges;
mod self_test;

pub use arch::Architecture;
pub use build::{Inputs, Layout, RamUse, Release};
#[doc(hidden)]
pub use capdl::structure;
pub use debugger::Debugger;
pub use domains::demo_system;
pub use drafting::Drafting;
pub use elf::Program;
pub use propose::Proposal;
pub use self_test::SelfTest;
