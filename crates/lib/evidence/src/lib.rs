//! What the vault and those who rely on it exchange. `docs/evidence.md` is the specification.
//!
//! | Module | Job |
//! |---|---|
//! | [`token`] | the signed evidence, which anyone can check |
//! | [`envelope`] | a secret on its way to one boot |
//! | [`orders`] | the verbs with which a verifier asks for the one, and delivers the other |
#![no_std]

extern crate alloc;

pub mod envelope;
pub mod orders;
pub mod token;
