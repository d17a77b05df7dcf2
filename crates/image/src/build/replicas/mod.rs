//! Replaces a domain that has `<hydra:replicate>` by a voter and its copies.
//!
//! | Module | Its step |
//! |---|---|
//! | `request` | reads what is asked for |
//! | `fitness` | refuses a domain whose copies could not stay in step |
//! | `describe` | writes the voter and the copies into the description |
//! | `plan` | lists a copy's memory |
//! | `stubs` | sends the copies' system calls to the voter |
//! | `edit` | moves the domain's capabilities to the voter, and tells that all it needs |

mod describe;
mod edit;
mod fitness;
mod plan;
mod request;
mod stubs;

pub use describe::{own_region, with_copies};
pub use plan::{ReplicaPlan, Window};
pub use request::check_cores;
