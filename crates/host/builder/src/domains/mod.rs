//! HYDRA's own domains. Each is described once, in `pds/NAME/domain.toml`.
//!
//! That file gives the domain its channel ids, and gives this tool all that it writes of the domain
//! into `system.xml` and into a user's system. What is written there is what the audit allows it.

mod compose;
mod demo;
mod spec;

pub use compose::{Composition, End, Naming};
pub use demo::demo_system;
pub use spec::{ATTEST, Band, Budget, DomainSpec, RECOVERY, SPECS, VAULT, holds};
