//! SHA-256 (FIPS 180-4) for RISC-V, where the `sha2` crate's takes a quarter longer, and has no use
//! for Zknh on stable Rust.

use hmac::digest::array::Array;
use hmac::digest::block_api::{
    Block, BlockSizeUser, Buffer, BufferKindUser, Eager, FixedOutputCore, OutputSizeUser,
    UpdateCore,
};
use hmac::digest::consts::{U32, U64};
use hmac::digest::{HashMarker, Output, buffer_fixed};
use zeroize::Zeroize;

/// The initial state: the fractional parts of the square roots of the first 8 primes.
#[rustfmt::skip]
const START: [u32; 8] = [
    0x6a09_e667, 0xbb67_ae85, 0x3c6e_f372, 0xa54f_f53a, 0x510e_527f, 0x9b05_688c, 0x1f83_d9ab, 0x5be0_cd19,
];

/// The round constants: the fractional parts of the cube roots of the first 64 primes.
#[rustfmt::skip]
const CONSTANTS: [u32; 64] = [
    0x428a_2f98, 0x7137_4491, 0xb5c0_fbcf, 0xe9b5_dba5, 0x3956_c25b, 0x59f1_11f1, 0x923f_82a4, 0xab1c_5ed5,
    0xd807_aa98, 0x1283_5b01, 0x2431_85be, 0x550c_7dc3, 0x72be_5d74, 0x80de_b1fe, 0x9bdc_06a7, 0xc19b_f174,
    0xe49b_69c1, 0xefbe_4786, 0x0fc1_9dc6, 0x240c_a1cc, 0x2de9_2c6f, 0x4a74_84aa, 0x5cb0_a9dc, 0x76f9_88da,
    0x983e_5152, 0xa831_c66d, 0xb003_27c8, 0xbf59_7fc7, 0xc6e0_0bf3, 0xd5a7_9147, 0x06ca_6351, 0x1429_2967,
    0x27b7_0a85, 0x2e1b_2138, 0x4d2c_6dfc, 0x5338_0d13, 0x650a_7354, 0x766a_0abb, 0x81c2_c92e, 0x9272_2c85,
    0xa2bf_e8a1, 0xa81a_664b, 0xc24b_8b70, 0xc76c_51a3, 0xd192_e819, 0xd699_0624, 0xf40e_3585, 0x106a_a070,
    0x19a4_c116, 0x1e37_6c08, 0x2748_774c, 0x34b0_bcb5, 0x391c_0cb3, 0x4ed8_aa4a, 0x5b9c_ca4f, 0x682e_6ff3,
    0x748f_82ee, 0x78a5_636f, 0x84c8_7814, 0x8cc7_0208, 0x90be_fffa, 0xa450_6ceb, 0xbef9_a3f7, 0xc671_78f2,
];

buffer_fixed!(
    pub struct Sha256(Core);
    impl: BaseFixedTraits Default Clone HashMarker;
);

#[derive(Clone)]
pub struct Core {
    state: [u32; 8],
    blocks: u64,
}

/// Computes one of the four sigma functions, by its Zknh instruction if there is one.
macro_rules! sigma {
    ($instruction:literal, $word:expr, $written:expr) => {{
        #[cfg(target_feature = "zknh")]
        #[allow(unsafe_code, reason = "the instruction's intrinsic is not stable")]
        // SAFETY: The instruction touches only its two registers.
        unsafe {
            let result: u32;
            core::arch::asm!(concat!($instruction, " {}, {}"), lateout(reg) result, in(reg) $word,
                options(pure, nomem, nostack));
            result
        }
        #[cfg(not(target_feature = "zknh"))]
        $written
    }};
}

/// Returns the exclusive or of several rotations of a word.
///
/// Without Zbb a rotation takes three instructions. But once the word stands twice in a register,
/// each takes one shift.
#[cfg(not(target_feature = "zknh"))]
#[inline(always)]
fn rotations<const N: usize>(word: u32, by: [u32; N]) -> u32 {
    if cfg!(target_feature = "zbb") {
        return by.into_iter().fold(0, |sum, by| sum ^ word.rotate_right(by));
    }
    let twice = u64::from(word) << 32 | u64::from(word);
    by.into_iter().fold(0, |sum, by| sum ^ twice >> by) as u32
}

/// Computes a block's message schedule. Inlined among the rounds, it would run out of registers.
#[inline(never)]
fn expand(block: &[u8; 64], words: &mut [u32; 64]) {
    unrolled!(n in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
        words[n] = u32::from_be_bytes(block.as_chunks().0[n]);
    });
    unrolled!(start in [16, 32, 48] {
        unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
            let n = start + step;
            let old = words[n - 15];
            let new = words[n - 2];
            let old = sigma!("sha256sig0", old, (rotations(old, [7, 18]) ^ old >> 3));
            let new = sigma!("sha256sig1", new, (rotations(new, [17, 19]) ^ new >> 10));
            words[n] = sum([words[n - 16], old, words[n - 7], new]);
        });
    });
}

#[inline(always)]
fn round([a, b, c, d, e, f, g, h]: [u32; 8], constant: u32, word: u32) -> [u32; 8] {
    let choice = g ^ (e & (f ^ g));
    let majority = b ^ ((a ^ b) & (b ^ c));
    let of_e = sigma!("sha256sum1", e, rotations(e, [6, 11, 25]));
    let of_a = sigma!("sha256sum0", a, rotations(a, [2, 13, 22]));
    let first = sum([h, constant, word, choice, of_e]);
    [sum([first, of_a, majority]), a, b, c, sum([d, first]), e, f, g]
}

#[inline(always)]
fn sum<const N: usize>(words: [u32; N]) -> u32 {
    words.into_iter().fold(0, u32::wrapping_add)
}

#[inline(never)]
fn compress(hash: &mut [u32; 8], blocks: &[[u8; 64]]) {
    let mut words = [0; 64];
    for block in blocks {
        expand(block, &mut words);
        let mut state = *hash;
        // Loading a constant takes one instruction, and spelling it out takes two.
        let constants = core::hint::black_box(&CONSTANTS).as_chunks::<8>().0;
        for (constants, words) in constants.iter().zip(words.as_chunks::<8>().0) {
            unrolled!(n in [0, 1, 2, 3, 4, 5, 6, 7] {
                state = round(state, constants[n], words[n]);
            });
        }
        *hash = core::array::from_fn(|n| sum([hash[n], state[n]]));
    }
}

impl UpdateCore for Core {
    fn update_blocks(&mut self, blocks: &[Block<Self>]) {
        self.blocks += blocks.len() as u64;
        compress(&mut self.state, Array::cast_slice_to_core(blocks));
    }
}

impl FixedOutputCore for Core {
    fn finalize_fixed_core(&mut self, buffer: &mut Buffer<Self>, out: &mut Output<Self>) {
        let bits = 8 * (64 * self.blocks + buffer.get_pos() as u64);
        buffer.len64_padding_be(bits, |block| compress(&mut self.state, &[block.0]));
        out.copy_from_slice(self.state.map(u32::to_be_bytes).as_flattened());
    }
}

impl Default for Core {
    fn default() -> Self {
        Self { state: START, blocks: 0 }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.state.zeroize();
    }
}

impl HashMarker for Core {}

impl BlockSizeUser for Core {
    type BlockSize = U64;
}

impl BufferKindUser for Core {
    type BufferKind = Eager;
}

impl OutputSizeUser for Core {
    type OutputSize = U32;
}

#[cfg(test)]
mod tests {
    use sha2::Digest;

    #[test]
    fn it_agrees_with_the_crate_at_every_length_however_the_message_is_split() {
        let mut rng = fastrand::Rng::with_seed(0);
        let bytes: [u8; 4200] = core::array::from_fn(|_| rng.u8(..));
        for length in (0..300).chain(4000..4200) {
            let (head, tail) = bytes[..length].split_at(rng.usize(..=length));
            let ours = super::Sha256::new().chain_update(head).chain_update(tail).finalize();
            assert_eq!(ours, sha2::Sha256::digest(&bytes[..length]), "{length} bytes");
        }
    }
}
