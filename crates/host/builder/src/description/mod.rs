//! Reads and rewrites a system description: Microkit's, plus the `hydra:` elements and attributes.
//!
//! This module checks only what the builder needs. The Microkit tool checks the rest.

mod element;
mod extensions;
mod services;
mod splice;
mod system;

pub use element::{Element, NAMESPACE};
pub use extensions::Fill;
pub use services::{is_needed, names_of, parse_services};
pub use splice::{Piece, Splice, escaped};
pub use system::{Domain, LEAST_BUDGET, MAX_DOMAINS, MONITOR, System};
