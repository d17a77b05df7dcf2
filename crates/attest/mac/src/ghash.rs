//! GHASH (NIST SP 800-38D) of a message as GMAC takes it: as associated data, with no ciphertext.

use crate::Key;
use crate::arch::ghash::Engine;
use crate::blocks::Block;
use crate::one_time::Polynomial;

/// GHASH whose hash key is the first 16 bytes of the MAC key.
pub struct Ghash {
    engine: Engine,
    bits: u64,
}

impl Polynomial for Ghash {
    fn new(key: &Key, length: u64) -> Self {
        Self { engine: Engine::new(&key.as_chunks().0[0]), bits: length.wrapping_mul(8) }
    }

    fn absorb(&mut self, blocks: &[Block]) {
        self.engine.absorb(blocks);
    }

    fn finish(&mut self, rest: &[u8]) -> Block {
        let mut last = [[0; 16], (u128::from(self.bits) << 64).to_be_bytes()];
        last[0][..rest.len()].copy_from_slice(rest);
        self.engine.absorb(&last[usize::from(rest.is_empty())..]);
        self.engine.value()
    }
}
