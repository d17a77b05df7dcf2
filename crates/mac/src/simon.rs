//! Simon-64/128, encryption only. RustCrypto has no Simon crate.
//!
//! It follows Beaulieu et al., "The SIMON and SPECK Families of Lightweight Block Ciphers".
//! Words are little-endian, and a block is y then x.

use cbc::cipher::consts::{U1, U8, U16};
use cbc::cipher::{
    Block, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut,
    Key, KeyInit, KeySizeUser, ParBlocksSizeUser,
};
use zeroize::Zeroizing;

const ROUNDS: usize = 44;
const KEY_WORDS: usize = 4;

/// The constant sequence z3, first bit lowest.
const Z3: u64 = 0x3c2c_e512_07a6_35db;

/// Simon-64/128.
pub struct Simon64_128 {
    round_keys: Zeroizing<[u32; ROUNDS]>,
}

impl KeySizeUser for Simon64_128 {
    type KeySize = U16;
}

impl KeyInit for Simon64_128 {
    fn new(key: &Key<Self>) -> Self {
        let mut k = Zeroizing::new([0; ROUNDS]);
        for (word, bytes) in k.iter_mut().zip(key.as_chunks().0) {
            *word = u32::from_le_bytes(*bytes);
        }
        for i in 0..ROUNDS - KEY_WORDS {
            let t = k[i + 3].rotate_right(3) ^ k[i + 1];
            k[i + KEY_WORDS] = !k[i] ^ t ^ t.rotate_right(1) ^ (Z3 >> i & 1) as u32 ^ 3;
        }
        Self { round_keys: k }
    }
}

impl BlockCipherEncBackend for Simon64_128 {
    #[inline(always)]
    fn encrypt_block(&self, mut block: InOut<'_, '_, Block<Self>>) {
        let f = |x: u32| (x.rotate_left(1) & x.rotate_left(8)) ^ x.rotate_left(2);
        let input = u64::from_le_bytes(block.get_in().0);
        let (mut x, mut y) = ((input >> 32) as u32, input as u32);
        // Two rounds at a time, so that the halves need no swap.
        for [even, odd] in self.round_keys.as_chunks().0 {
            y ^= f(x) ^ even;
            x ^= f(y) ^ odd;
        }
        *block.get_out() = (u64::from(x) << 32 | u64::from(y)).to_le_bytes().into();
    }
}

impl BlockCipherEncrypt for Simon64_128 {
    #[inline(always)]
    fn encrypt_with_backend(&self, f: impl BlockCipherEncClosure<BlockSize = U8>) {
        f.call(self);
    }
}

impl BlockSizeUser for Simon64_128 {
    type BlockSize = U8;
}

impl ParBlocksSizeUser for Simon64_128 {
    type ParBlocksSize = U1;
}
