//! Seven MACs behind one streaming interface.
//!
//! ```
//! use hydra_mac::{Algorithm, Mac};
//!
//! let mut mac = Mac::new(Algorithm::AesCbc, &[7; 32], 11);
//! mac.update(b"hello ");
//! mac.update(b"world");
//! assert_eq!(mac.finish()[16..], [0; 16]); // Short outputs are padded with zeros.
//! ```
#![no_std]

/// A loop written out in full. Left to itself, the compiler keeps these loops and their cost.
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
    /// Starts a MAC over a message of exactly `length` bytes.
    ///
    /// CBC-MAC is secure for messages of different lengths only if the length comes first, so
    /// every algorithm is told it in advance.
    pub fn new(algorithm: Algorithm, key: &Key, length: u64) -> Self {
        Self::with_context(algorithm, key, &[], length)
    }

    /// The same, bound to a short `context` that says what the message is.
    ///
    /// The one-time MACs give it to their HMAC. For the others it is the start of the message.
    pub fn with_context(algorithm: Algorithm, key: &Key, context: &[u8], length: u64) -> Self {
        let whole = length.saturating_add(context.len() as u64);
        // The state is large, so it is made where it is to stay.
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

    /// Takes the next bytes of the message.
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

    /// Ends the message. It only borrows the state, which is too large to move cheaply.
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

/// HMAC-SHA-256 with its key absorbed. Cloning it is cheaper than keying it again.
pub fn hmac_sha256(key: &Key) -> Hmac<Sha256> {
    // HMAC pads a short key with zeros. Doing so here gives the constructor that cannot fail.
    let mut block = zeroize::Zeroizing::new([0; 64]);
    block[..key.len()].copy_from_slice(key);
    Hmac::new((&*block).into())
}

/// A cipher keyed with as many leading bytes of `key` as it takes.
fn keyed<C: KeyInit>(key: &Key) -> C {
    C::new(&hmac::digest::array::Array::from_fn(|i| key[i]))
}
