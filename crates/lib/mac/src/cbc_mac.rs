//! CBC-MAC with the message's length in the first block and zero padding in the last.

use cbc::cipher::array::{Array, ArraySize};
use cbc::cipher::{
    Block, BlockCipherEncrypt, BlockModeEncBackend, BlockModeEncClosure, BlockModeEncrypt,
    BlockSizeUser, InnerIvInit,
};
use zeroize::Zeroize;

use crate::Output;

pub struct CbcMac<C: BlockCipherEncrypt> {
    chain: cbc::Encryptor<C>,
    /// The latest ciphertext block.
    last: Block<C>,
    /// Its first `filled` bytes wait for the rest of their block.
    partial: Block<C>,
    filled: usize,
}

impl<C: BlockCipherEncrypt> CbcMac<C> {
    pub fn new(cipher: C, length: u64) -> Self {
        let zero = Block::<C>::default();
        let chain = cbc::Encryptor::inner_iv_init(cipher, &zero);
        let mut mac = Self { chain, last: zero.clone(), partial: zero, filled: 0 };
        let length = u128::from(length).to_be_bytes();
        mac.update(&length[length.len() - C::block_size()..]);
        mac
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        if self.filled > 0 {
            let (head, rest) = bytes.split_at(bytes.len().min(C::block_size() - self.filled));
            self.partial[self.filled..][..head.len()].copy_from_slice(head);
            self.filled += head.len();
            if self.filled < C::block_size() {
                return;
            }
            self.absorb_partial();
            bytes = rest;
        }
        let (blocks, tail) = Block::<C>::slice_as_chunks(bytes);
        self.absorb(blocks);
        self.partial[..tail.len()].copy_from_slice(tail);
        self.filled = tail.len();
    }

    pub fn finish(mut self) -> Output {
        if self.filled > 0 {
            self.partial[self.filled..].fill(0);
            self.absorb_partial();
        }
        let mut output = Output::default();
        output[..self.last.len()].copy_from_slice(&self.last);
        output
    }

    fn absorb_partial(&mut self) {
        let block = [self.partial.clone()];
        self.absorb(&block);
    }

    fn absorb(&mut self, blocks: &[Block<C>]) {
        self.chain.encrypt_with_backend(KeepLast { blocks, last: &mut self.last });
    }
}

impl<C: BlockCipherEncrypt> Drop for CbcMac<C> {
    fn drop(&mut self) {
        self.last.as_mut_slice().zeroize();
    }
}

/// Encrypts a run of blocks in one visit to the cipher, so that its round keys stay in registers.
struct KeepLast<'a, N: ArraySize> {
    blocks: &'a [Array<u8, N>],
    last: &'a mut Array<u8, N>,
}

impl<N: ArraySize> BlockSizeUser for KeepLast<'_, N> {
    type BlockSize = N;
}

impl<N: ArraySize> BlockModeEncClosure for KeepLast<'_, N> {
    #[inline(always)]
    fn call<B: BlockModeEncBackend<BlockSize = N>>(self, backend: &mut B) {
        let mut last = self.last.clone();
        // The loop's own instructions would be a tenth of an AES block's, if paid for each.
        let (runs, rest) = self.blocks.as_chunks::<4>();
        for run in runs {
            unrolled!(index in [0, 1, 2, 3] backend.encrypt_block((&run[index], &mut last).into()));
        }
        for block in rest {
            backend.encrypt_block((block, &mut last).into());
        }
        *self.last = last;
    }
}
