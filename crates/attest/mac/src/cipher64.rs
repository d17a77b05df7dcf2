//! Gives Speck and Simon RustCrypto's interface. Words are little-endian, and a block is y then x.

use cipher::consts::{U1, U8, U16};
use cipher::{
    Block, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut,
    Key, KeyInit, KeySizeUser, ParBlocksSizeUser,
};

/// A cipher on two 32-bit words, with a key of four.
pub trait Rounds {
    fn schedule(key: [u32; 4]) -> Self;
    fn encrypt(&self, x: u32, y: u32) -> (u32, u32);
}

/// A 64-bit block cipher with a 128-bit key, for encryption only.
pub struct Cipher64<R>(R);

impl<R: Rounds> KeyInit for Cipher64<R> {
    fn new(key: &Key<Self>) -> Self {
        Self(R::schedule(core::array::from_fn(|i| u32::from_le_bytes(key.as_chunks().0[i]))))
    }
}

impl<R: Rounds> BlockCipherEncBackend for Cipher64<R> {
    #[inline(always)]
    fn encrypt_block(&self, mut block: InOut<'_, '_, Block<Self>>) {
        let input = u64::from_le_bytes(block.get_in().0);
        let (x, y) = self.0.encrypt((input >> 32) as u32, input as u32);
        *block.get_out() = (u64::from(x) << 32 | u64::from(y)).to_le_bytes().into();
    }
}

impl<R: Rounds> BlockCipherEncrypt for Cipher64<R> {
    #[inline(always)]
    fn encrypt_with_backend(&self, f: impl BlockCipherEncClosure<BlockSize = U8>) {
        f.call(self);
    }
}

impl<R> KeySizeUser for Cipher64<R> {
    type KeySize = U16;
}

impl<R> BlockSizeUser for Cipher64<R> {
    type BlockSize = U8;
}

impl<R> ParBlocksSizeUser for Cipher64<R> {
    type ParBlocksSize = U1;
}
