//! Replaces a domain that has `<hydra:replicate>` by a voter and its copies.
//!
//! | Module | Its step |
//! |---|---|
//! | `request` | reads what is asked for |
//! | `fitness` | refuses a domain whose copies could not stay in step |
//! | `describe` | writes the voter and the copies into the description |
//! | `plan` | lists a copy's memory |
//! | `stubs` | sends the copies' system calls to the voter |
//!
//! `build::voters` then moves the domain's capabilities to the voter.

mod describe;
mod fitness;
mod plan;
mod request;
mod stubs;

pub use describe::{own_region, with_copies};
pub use plan::{Area, Kind, ReplicaPlan, Window};
pub use request::check_cores;
pub use stubs::{Routines, Stubs};
