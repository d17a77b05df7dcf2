//! Simon-64/128. RustCrypto has no Simon crate.
//!
//! The source is Beaulieu et al., "The SIMON and SPECK Families of Lightweight Block Ciphers".

use zeroize::Zeroizing;

use crate::cipher64::{Cipher64, Rounds};

const ROUNDS: usize = 44;

/// The constant sequence z3, first bit lowest.
const Z3: u64 = 0x3c2c_e512_07a6_35db;

pub type Simon64_128 = Cipher64<RoundKeys>;

pub struct RoundKeys(Zeroizing<[u32; ROUNDS]>);

impl Rounds for RoundKeys {
    fn schedule(key: [u32; 4]) -> Self {
        let mut k = Zeroizing::new([0; ROUNDS]);
        k[..key.len()].copy_from_slice(&key);
        for i in 0..ROUNDS - key.len() {
            let t = k[i + 3].rotate_right(3) ^ k[i + 1];
            k[i + 4] = !k[i] ^ t ^ t.rotate_right(1) ^ (Z3 >> i & 1) as u32 ^ 3;
        }
        Self(k)
    }

    #[inline(always)]
    fn encrypt(&self, mut x: u32, mut y: u32) -> (u32, u32) {
        let f = |x: u32| (x.rotate_left(1) & x.rotate_left(8)) ^ x.rotate_left(2);
        // Two rounds at a time, so that the halves need no swap.
        unrolled!(i in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21] {
            y ^= f(x) ^ self.0[2 * i];
            x ^= f(y) ^ self.0[2 * i + 1];
        });
        (x, y)
    }
}
