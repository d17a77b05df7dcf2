//! Speck-64/128, from the same paper as Simon.
//!
//! The `speck-cipher` crate reads its words from the other end, and costs a third more for it.

use zeroize::Zeroizing;

use crate::cipher64::{Cipher64, Rounds};

const ROUNDS: usize = 27;

pub type Speck64_128 = Cipher64<RoundKeys>;

pub struct RoundKeys(Zeroizing<[u32; ROUNDS]>);

#[inline(always)]
fn round(x: u32, y: u32, key: u32) -> (u32, u32) {
    let x = x.rotate_right(8).wrapping_add(y) ^ key;
    (x, y.rotate_left(3) ^ x)
}

impl Rounds for RoundKeys {
    fn schedule([first, rest @ ..]: [u32; 4]) -> Self {
        let mut k = Zeroizing::new([first; ROUNDS]);
        let mut l = Zeroizing::new(rest);
        for i in 0..ROUNDS - 1 {
            (l[i % 3], k[i + 1]) = round(l[i % 3], k[i], i as u32);
        }
        Self(k)
    }

    #[inline(always)]
    fn encrypt(&self, mut x: u32, mut y: u32) -> (u32, u32) {
        unrolled!(i in [0, 1, 2, 3, 4, 5, 6, 7, 8] {
            (x, y) = round(x, y, self.0[3 * i]);
            (x, y) = round(x, y, self.0[3 * i + 1]);
            (x, y) = round(x, y, self.0[3 * i + 2]);
        });
        (x, y)
    }
}
