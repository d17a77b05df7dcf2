//! Keeps domains' keys and data, and signs evidence. `docs/guides/vault.md` is the manual.
//!
//! It runs below attest and its clients, and they never wait for it. Its domain's allocator zeroes
//! whatever is freed, so nothing here wipes by hand.
//!
//! | Module | Job |
//! |---|---|
//! | [`Vault`] | gives each client, and the verifier, a fair share of its time |
//! | `requests`, `orders` | what a client, and what a verifier, can ask for |
//! | `attestation` | evidence, and certificate requests |
//! | `key_store` | the items, with their owners, quotas and demands for a clean caller |
//! | `clean` | whether memory is as it booted, and has been ever since |
//! | `keys`, `primes`, `random` | the cryptography, all of it other crates' |
//! | `store`, `format` | the encrypted copies on the card, and their bytes |
#![no_std]

extern crate alloc;

mod attestation;
mod clean;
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
