//! The dot product of `poly1305::wide` without vectors, so that any host can test the rest.

use crate::blocks::{Block, Lanes, Row, STRIDE};

/// Sums the blocks' words times their weights, with `first` in place of the first block.
pub fn dot_product(first: u128, blocks: &[Block; STRIDE], rows: &[Row; STRIDE]) -> Lanes {
    let mut lanes = Lanes::default();
    for (block, row) in [&first.to_le_bytes()].into_iter().chain(&blocks[1..]).zip(rows) {
        for (lanes, weights) in lanes.iter_mut().zip(row) {
            for (place, word) in block.as_chunks().0.iter().enumerate() {
                lanes[place % 2] +=
                    u64::from(u32::from_le_bytes(*word)) * u64::from(weights[place]);
            }
        }
    }
    lanes
}
