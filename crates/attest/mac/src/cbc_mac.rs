//! CBC-MAC with the message's length in the first block and zero padding in the last.

use cipher::array::{Array, ArraySize};
use cipher::{
    Block, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser,
};
use zeroize::Zeroize;

use crate::Output;

pub struct CbcMac<C: BlockCipherEncrypt> {
    cipher: C,
    /// The latest ciphertext block.
    last: Block<C>,
    /// An incomplete block, of which the first `filled` bytes have arrived.
    partial: Block<C>,
    filled: usize,
}

impl<C: BlockCipherEncrypt> CbcMac<C> {
    /// Starts the MAC of a message of `length` bytes that begins with `start`.
    pub fn new(cipher: C, length: u64, start: &[u8]) -> Self {
        let zero = Block::<C>::default();
        let mut mac = Self { cipher, last: zero.clone(), partial: zero, filled: 0 };
        let length = u128::from(length).to_be_bytes();
        mac.update(&length[length.len() - C::block_size()..]);
        mac.update(start);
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

    pub fn finish(&mut self) -> Output {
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
        self.cipher.encrypt_with_backend(KeepLast { blocks, last: &mut self.last });
    }
}

impl<C: BlockCipherEncrypt> Drop for CbcMac<C> {
    fn drop(&mut self) {
        self.last.as_mut_slice().zeroize();
    }
}

/// Chains a run of blocks in one visit to the cipher, so that its round keys stay in registers.
///
/// The `cbc` crate writes the chain's value to memory after each block, which costs AES 5% more.
struct KeepLast<'a, N: ArraySize> {
    blocks: &'a [Array<u8, N>],
    last: &'a mut Array<u8, N>,
}

impl<N: ArraySize> BlockSizeUser for KeepLast<'_, N> {
    type BlockSize = N;
}

impl<N: ArraySize> BlockCipherEncClosure for KeepLast<'_, N> {
    #[inline(always)]
    fn call<B: BlockCipherEncBackend<BlockSize = N>>(self, backend: &B) {
        let mut last = self.last.clone();
        // Unroll by four, because the loop's own instructions would add a tenth to each AES block.
        let (runs, rest) = self.blocks.as_chunks::<4>();
        for run in runs {
            unrolled!(index in [0, 1, 2, 3] chain(backend, &mut last, &run[index]));
        }
        for block in rest {
            chain(backend, &mut last, block);
        }
        *self.last = last;
    }
}

#[inline(always)]
fn chain<B: BlockCipherEncBackend>(backend: &B, last: &mut Block<B>, block: &Block<B>) {
    match (last.as_mut_slice().as_mut_array(), block.as_slice().as_array()) {
        // The 64-bit ciphers keep a block in one register, and must not take it apart.
        (Some(last), Some(block)) => {
            *last = (u64::from_ne_bytes(*last) ^ u64::from_ne_bytes(*block)).to_ne_bytes()
        }
        _ => last.iter_mut().zip(block).for_each(|(chained, byte)| *chained ^= byte),
    }
    backend.encrypt_block_inplace(last);
}
