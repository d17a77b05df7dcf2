//! The formats that the vault, on the device, shares with verifiers and relying parties.
//! `docs/guides/evidence.md` is the specification.
//!
//! | Module | Job |
//! |---|---|
//! | [`claims`] | the signed evidence, which anyone can check |
//! | [`envelope`] | a secret on its way to one boot |
//! | [`commands`] | the opcodes with which a verifier asks for evidence and delivers secrets |
#![no_std]

extern crate alloc;

pub mod claims;
pub mod commands;
pub mod envelope;
