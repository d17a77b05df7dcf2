//! The part of a PKCS #11 token that Linux must not be able to get round: the PINs, their retry
//! limits, and who may use which object. `docs/guides/linux.md` is the manual.
//!
//! It is a client of the vault, and keeps everything there, so it never sees a key that it has had
//! made. It has no heap, and takes every message to be hostile.
//!
//! | Module | Job |
//! |---|---|
//! | [`messages`] | what Linux can ask for, and the answers |
//! | [`Token`] | decides who may ask for what |
//! | `pins` | the two PINs, and logins |
//! | `objects` | objects, as items in the vault |
#![no_std]

pub mod messages;
mod objects;
mod pins;
mod service;
mod vault;

pub use service::Token;
pub use vault::Vault;

/// The name of its domain, by which the vault and its evidence know Linux's keys.
pub const DOMAIN: &str = "hydra-token";

/// Its quota in the vault, unless `attest.toml` sets one: so many items, and bytes.
pub const QUOTA: (u32, u32) = (256, 128 << 10);
