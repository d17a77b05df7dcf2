//! GHASH by the `ghash` crate, for processors without ARMv8's carry-less multiplication.

use ghash::universal_hash::UniversalHash;
use ghash::universal_hash::array::Array;

use crate::blocks::Block;

pub struct Engine(ghash::GHash);

impl Engine {
    pub fn new(key: &Block) -> Self {
        Self(ghash::GHash::new(key.into()))
    }

    pub fn absorb(&mut self, blocks: &[Block]) {
        self.0.update(Array::cast_slice_from_core(blocks));
    }

    pub fn value(&self) -> Block {
        self.0.clone().finalize().into()
    }
}
