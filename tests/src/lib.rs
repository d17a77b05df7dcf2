//! What the end-to-end tests need beyond the rig: independent implementations and a browser.

pub mod algorithms;
pub mod browser;
pub mod interfaces;
pub mod second_verifier;
mod secrets;

pub use hydra_rig::*;
pub use secrets::Secrets;
