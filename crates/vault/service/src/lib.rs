//! Keeps domains' keys and data, and signs evidence. The vault domain and the simulator run this
//! service. See `docs/guides/vault.md`.
//!
//! The vault has a lower priority than attest and its clients, which never wait for it. The
//! domain's allocator zeroes all freed memory, so this crate does not wipe its heap buffers.
//!
//! | Module | Job |
//! |---|---|
//! | [`Vault`] | gives each client, and the verifier, a fair share of the vault's time |
//! | `requests`, `commands` | what a client, and what a verifier, can ask for |
//! | `attestation` | evidence, and certificate requests |
//! | `key_store` | the items, with their owners, quotas and demands for a clean caller |
//! | `baseline` | whether memory is as it booted, and has been ever since |
//! | `keys`, `primes`, `random` | the cryptography, which wraps `hydra-crypto` and other crates |
//! | `store`, `format` | the encrypted copies on the card, and their bytes |
#![no_std]

extern crate alloc;

mod attestation;
mod baseline;
mod commands;
mod format;
mod key_store;
mod keys;
mod machine;
mod primes;
mod random;
mod requests;
mod service;
mod store;

pub use machine::{Boot, Machine};
pub use service::Vault;
