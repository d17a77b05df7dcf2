//! The one-time MACs: a polynomial over the message, whose value is hidden behind HMAC-SHA-256.
//!
//! One value of such a polynomial gives its key away, so none ever leaves this module.
//! `docs/design/security.md` has the argument.

use hmac::digest::array::Array;
use hmac::digest::block_buffer::EagerBuffer;
use hmac::digest::consts::U16;
use hmac::{Hmac, Mac};
use zeroize::Zeroizing;

use crate::blocks::Block;
use crate::{Key, Output, Sha256, hmac_sha256};

/// A hash that is a polynomial in its key. It runs in constant time, and wipes itself when dropped.
pub trait Polynomial: Sized {
    /// Starts the hash of a message of exactly `length` bytes.
    fn new(key: &Key, length: u64) -> Self;

    fn absorb(&mut self, blocks: &[Block]);

    /// Takes the last bytes, which fill no whole block, and returns the polynomial's value.
    fn finish(&mut self, rest: &[u8]) -> Block;

    fn of(key: &Key, message: &[u8]) -> Block {
        let mut polynomial = Self::new(key, message.len() as u64);
        let (blocks, rest) = message.as_chunks();
        polynomial.absorb(blocks);
        polynomial.finish(rest)
    }
}

pub struct OneTime<P> {
    polynomial: P,
    partial: EagerBuffer<U16>,
    /// The HMAC that hides the polynomial's value. It has absorbed everything that comes before.
    outer: Hmac<Sha256>,
}

impl<P: Polynomial> OneTime<P> {
    pub fn new(key: &Key, context: &[u8], length: u64) -> Self {
        let (inner, outer) = derive(key, context, length);
        Self { polynomial: P::new(&inner, length), partial: EagerBuffer::default(), outer }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        let Self { polynomial, partial, .. } = self;
        partial.digest_blocks(bytes, |blocks| polynomial.absorb(Array::cast_slice_to_core(blocks)));
    }

    pub fn finish(&mut self) -> Output {
        let value = Zeroizing::new(self.polynomial.finish(self.partial.get_data()));
        tag(&self.outer, &*value)
    }
}

/// Returns the polynomial's key, and the HMAC that hides its value. Not inlined, to save space.
#[inline(never)]
fn derive(key: &Key, context: &[u8], length: u64) -> (Zeroizing<Key>, Hmac<Sha256>) {
    let keyed = hmac_sha256(key);
    let inner = Zeroizing::new(tag(&keyed, &[1]));
    (inner, keyed.chain_update([2]).chain_update(context).chain_update(length.to_be_bytes()))
}

#[inline(never)]
fn tag(hmac: &Hmac<Sha256>, last: &[u8]) -> Output {
    hmac.clone().chain_update(last).finalize().into_bytes().into()
}
