//! The order in which a measurement visits frames.

use aes::Aes256Enc;
use aes::cipher::{BlockCipherEncrypt, KeyInit};

use crate::{Bounds, Extent};

const ROUNDS: u64 = 8;

/// A keyed permutation that needs no memory: a Feistel network, walked until it lands in range.
pub struct Shuffle(Aes256Enc);

impl Shuffle {
    pub fn new(key: &hydra_mac::Key) -> Self {
        Self(Aes256Enc::new(key.into()))
    }

    /// Returns the extents in the order of measurement: frame by frame if shuffled, or unchanged.
    pub fn order<R: Bounds>(
        shuffle: Option<&Self>,
        extents: impl Iterator<Item = Extent> + Clone,
        regions: &[R],
    ) -> impl Iterator<Item = Extent> {
        let sized = extents.clone().map(|extent| (regions[extent.region].frame_size(), extent));
        let count = sized.clone().map(|(size, extent)| extent.frames(size).len()).sum();
        let nth_frame = move |mut index: usize| {
            sized.clone().find_map(|(size, extent)| {
                let frames = extent.frames(size);
                let frame = frames.clone().nth(index);
                index = index.saturating_sub(frames.len());
                Some(extent.within(frame?..frame? + 1, size))
            })
        };
        let places =
            shuffle.into_iter().flat_map(move |s| (0..count).map(move |at| s.permute(at, count)));
        let in_order = shuffle.is_none().then_some(extents).into_iter().flatten();
        in_order.chain(places.filter_map(nth_frame))
    }

    fn permute(&self, index: usize, count: usize) -> usize {
        let half = (usize::BITS - (count - 1).leading_zeros()).div_ceil(2);
        let mask = (1 << half) - 1;
        let mut value = index as u64;
        loop {
            for round in 0..ROUNDS {
                let left = value >> half;
                let right = value & mask;
                let mut block = (u128::from(round) << 64 | u128::from(right)).to_be_bytes().into();
                self.0.encrypt_block(&mut block);
                value = right << half | left ^ (u128::from_be_bytes(block.into()) as u64 & mask);
            }
            if value < count as u64 {
                return value as usize;
            }
        }
    }
}
