//! Seven MACs behind one streaming interface. Attest measures memory with them, and the verifier
//! computes the expected value with the same code.
//!
//! ```
//! use hydra_mac::{Algorithm, Mac};
//!
//! let mut mac = Mac::new(Algorithm::AesCbc, &[7; 32], b"", 11);
//! mac.update(b"hello ");
//! mac.update(b"world");
//! assert_eq!(mac.finish()[16..], [0; 16]); // Short outputs are padded with zeros.
//! ```
#![no_std]

/// Writes a loop out in full, for hot loops that the compiler does not unroll by itself.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),+] $body:expr) => {$({
        let $index: usize = $value;
        $body;
    })+};
}

mod algorithm;
mod arch;
mod blocks;
mod cbc_mac;
mod cipher64;
mod ghash;
mod one_time;
mod poly1305;
mod simon;
mod speck;

pub use algorithm::Algorithm;
pub use arch::Sha256;
pub use ghash::Ghash;
pub use one_time::Polynomial;
pub use poly1305::Poly1305;
pub use simon::Simon64_128;
pub use speck::Speck64_128;

use aes::Aes256Enc;
use blake2::Blake2sMac256;
use cbc_mac::CbcMac;
use hmac::{Hmac, KeyInit, Mac as _};
use one_time::OneTime;

/// A MAC key. The 64-bit ciphers use its first 16 bytes.
pub type Key = [u8; 32];

/// A MAC value, padded with zeros where the algorithm gives fewer bytes.
pub type Output = [u8; 32];

/// A MAC in progress. Its state is wiped when it is dropped.
pub struct Mac(State);

#[allow(clippy::large_enum_variant, reason = "there is no heap to box a variant on")]
enum State {
    HmacSha256(Hmac<Sha256>),
    Blake2s(Blake2sMac256),
    AesCbc(CbcMac<Aes256Enc>),
    Speck(CbcMac<Speck64_128>),
    Simon(CbcMac<Simon64_128>),
    Gmac(OneTime<Ghash>),
    Poly1305(OneTime<Poly1305>),
}

impl Mac {
    /// Starts a MAC over exactly `length` bytes, bound to a short `context` that describes them.
    ///
    /// CBC-MAC is secure for messages of different lengths only if the length comes first, so
    /// every algorithm is told it in advance. The one-time MACs give the context to their HMAC, and
    /// the others put it before the message.
    pub fn new(algorithm: Algorithm, key: &Key, context: &[u8], length: u64) -> Self {
        let whole = length.saturating_add(context.len() as u64);
        // The state is large, so it is built in place and never moved.
        Self(match algorithm {
            Algorithm::HmacSha256 => State::HmacSha256(hmac_sha256(key).chain_update(context)),
            Algorithm::Blake2s => {
                State::Blake2s(Blake2sMac256::new(key.into()).chain_update(context))
            }
            Algorithm::AesCbc => State::AesCbc(CbcMac::new(keyed(key), whole, context)),
            Algorithm::Speck => State::Speck(CbcMac::new(keyed(key), whole, context)),
            Algorithm::Simon => State::Simon(CbcMac::new(keyed(key), whole, context)),
            Algorithm::Gmac => State::Gmac(OneTime::new(key, context, length)),
            Algorithm::Poly1305 => State::Poly1305(OneTime::new(key, context, length)),
        })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            State::HmacSha256(mac) => mac.update(bytes),
            State::Blake2s(mac) => mac.update(bytes),
            State::AesCbc(mac) => mac.update(bytes),
            State::Speck(mac) => mac.update(bytes),
            State::Simon(mac) => mac.update(bytes),
            State::Gmac(mac) => mac.update(bytes),
            State::Poly1305(mac) => mac.update(bytes),
        }
    }

    /// Ends the message and returns its MAC. The state is borrowed, because it is costly to move.
    pub fn finish(&mut self) -> Output {
        match &mut self.0 {
            State::HmacSha256(mac) => mac.clone().finalize().into_bytes().into(),
            State::Blake2s(mac) => mac.clone().finalize().into_bytes().into(),
            State::AesCbc(mac) => mac.finish(),
            State::Speck(mac) => mac.finish(),
            State::Simon(mac) => mac.finish(),
            State::Gmac(mac) => mac.finish(),
            State::Poly1305(mac) => mac.finish(),
        }
    }
}

/// Returns HMAC-SHA-256 with its key absorbed. Cloning the result is cheaper than keying again.
pub fn hmac_sha256(key: &Key) -> Hmac<Sha256> {
    // HMAC pads a short key with zeros. Doing so here gives the constructor that cannot fail.
    let mut block = zeroize::Zeroizing::new([0; 64]);
    block[..key.len()].copy_from_slice(key);
    Hmac::new((&*block).into())
}

/// Returns a cipher that is keyed with as many leading bytes of `key` as it takes.
fn keyed<C: KeyInit>(key: &Key) -> C {
    C::new(&hmac::digest::array::Array::from_fn(|i| key[i]))
}
