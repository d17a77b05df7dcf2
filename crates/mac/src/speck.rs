//! Speck-64/128 in the little-endian byte order of its designers' implementation guide.

use cbc::cipher::consts::{U1, U8, U16};
use cbc::cipher::{
    Block, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut,
    Key, KeyInit, KeySizeUser, ParBlocksSizeUser,
};

/// Speck-64/128. The `speck-cipher` crate reads keys and blocks from the other end.
pub struct Speck64_128(speck_cipher::Speck64_128);

impl KeySizeUser for Speck64_128 {
    type KeySize = U16;
}

impl KeyInit for Speck64_128 {
    fn new(key: &Key<Self>) -> Self {
        let reversed = u128::from_le_bytes(key.0).to_be_bytes();
        Self(speck_cipher::Speck64_128::new(&reversed.into()))
    }
}

impl BlockSizeUser for Speck64_128 {
    type BlockSize = U8;
}

impl ParBlocksSizeUser for Speck64_128 {
    type ParBlocksSize = U1;
}

impl BlockCipherEncrypt for Speck64_128 {
    #[inline(always)]
    fn encrypt_with_backend(&self, f: impl BlockCipherEncClosure<BlockSize = U8>) {
        f.call(self);
    }
}

impl BlockCipherEncBackend for Speck64_128 {
    #[inline(always)]
    fn encrypt_block(&self, mut block: InOut<'_, '_, Block<Self>>) {
        let mut reversed = reverse(block.get_in());
        BlockCipherEncBackend::encrypt_block(&self.0, (&mut reversed).into());
        *block.get_out() = reverse(&reversed);
    }
}

#[inline(always)]
fn reverse(block: &Block<Speck64_128>) -> Block<Speck64_128> {
    u64::from_le_bytes(block.0).to_be_bytes().into()
}
