//! The vault's RSA and P-256 signatures, and its random numbers. Libraries hold the keys and do
//! everything else, but they take two to four times as many instructions for these.
//!
//! No branch and no address depends on a secret. The tests compare each result with those libraries',
//! and the tests on seL4 compare the vault's answers with AWS-LC's.
#![no_std]

extern crate alloc;

mod arch;
mod base_point;
mod column;
mod drbg;
mod ecdsa;
mod field;
mod mask;
mod montgomery;
mod rsa;

pub use self::drbg::HmacDrbg;
pub use self::ecdsa::sign_p256;
pub use self::rsa::RsaSigner;
