//! Describes HYDRA's own domains, each from its `pds/NAME/domain.toml`.
//!
//! The file gives the domain its channel ids, and holds all that the builder writes about the
//! domain into `system.xml` and into a user's system. The audit allows the domain no more than
//! that.

mod compose;
mod demo;
mod spec;

pub use compose::{Composition, End, Naming};
pub use demo::demo_system;
pub use spec::{
    ATTEST, Band, Budget, DRIVER, DomainSpec, INSPECTOR, NET, RECOVERY, SPECS, VAULT, holds,
};
