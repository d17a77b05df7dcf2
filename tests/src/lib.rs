//! What the end-to-end tests need beyond the rig: assertions, independent implementations of the
//! protocol and the ciphers, and a browser. All of this runs on the host.

pub mod algorithms;
pub mod browser;
mod helpers;
mod hook;
pub mod interfaces;
pub mod second_verifier;
mod secrets;

pub use helpers::*;
pub use hook::Hook;
pub use hydra_rig::*;
pub use secrets::Secrets;
