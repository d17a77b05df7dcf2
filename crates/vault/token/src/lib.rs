//! The part of a PKCS #11 token that Linux must not be able to bypass: the PINs, their retry
//! limits, and who may use which object. The token domain and the simulator run this service. See
//! `docs/guides/linux.md`.
//!
//! The token stores everything in the vault, so it never sees a private key that was generated for
//! it. It has no heap, and treats every message as hostile.
//!
//! | Module | Job |
//! |---|---|
//! | [`messages`] | what Linux can ask for, and the answers |
//! | [`Token`] | handles messages, and decides who may do what |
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

/// The name of the token's domain, which owns Linux's keys in the vault and in its evidence.
pub const DOMAIN: &str = "hydra-token";

/// The token's default quota in the vault, as a number of items and a number of bytes.
pub const QUOTA: (u32, u32) = (256, 128 << 10);
