//! Finds the parts of a new image that the device already has in its running one, as rsync does.
//! This serves a verifier that has no patch for the device, and a device that takes none.
//!
//! The device gives a fingerprint of each of its blocks, and the new image is searched for them at
//! every offset. So neither side needs the other's image, and code that has moved is still found.

use std::collections::HashMap;

use hydra_manifest::List;
use hydra_recovery::commands::{BATCH, BLOCK, Fingerprint, Reuse, RollingSum, Write};
use miniz_oxide::deflate::compress_to_vec_zlib;

/// The compression level: zlib's default trade of time for size.
const LEVEL: u8 = 6;

/// A new image, and the blocks of it that the old image has too.
pub struct Delta<'a> {
    image: &'a [u8],
    /// Each shared block's offset in the new image and in the old, sorted and without overlap.
    found: Vec<(usize, usize)>,
}

impl<'a> Delta<'a> {
    /// Searches `image` for the old image's blocks, whose fingerprints `old` has in order.
    pub fn new(image: &'a [u8], old: &[Fingerprint]) -> Self {
        let mut by_sum = HashMap::<u32, Vec<usize>>::new();
        for (number, fingerprint) in old.iter().enumerate() {
            by_sum.entry(fingerprint.sum.get()).or_default().push(number);
        }
        let mut found = Vec::new();
        let mut at = 0;
        let mut rolled = None;
        while let Some(block) = image.get(at..at + BLOCK) {
            let sum = rolled.take().unwrap_or_else(|| RollingSum::of(block));
            let same = by_sum.get(&sum.0).and_then(|numbers| {
                let fingerprint = Fingerprint::of(block);
                numbers.iter().find(|number| old[**number] == fingerprint)
            });
            if let Some(number) = same {
                found.push((at, number * BLOCK));
                at += BLOCK;
            } else {
                rolled = image.get(at + BLOCK).map(|next| sum.roll(block[0], *next));
                at += 1;
            }
        }
        Self { image, found }
    }

    /// Returns the arguments that write the batch at `offset`, and the bytes to stage for them.
    pub fn batch(&self, offset: usize) -> (Write, Vec<u8>) {
        let end = self.image.len().min(offset + BATCH);
        let mut lacking = self.image[offset..end].to_vec();
        let mut copies = Vec::new();
        let first = self.found.partition_point(|(at, _)| at + BLOCK <= offset);
        for &(at, from) in self.found[first..].iter().take_while(|(at, _)| *at < end) {
            let start = at.max(offset);
            let end = end.min(at + BLOCK);
            // The device copies these bytes itself, and zeros deflate to almost nothing.
            lacking[start - offset..end - offset].fill(0);
            let [from, to, length] =
                [from + start - at, start - offset, end - start].map(|n| (n as u32).into());
            copies.push(Reuse { from, to, length });
        }
        let is_blank = lacking.iter().all(|byte| *byte == 0);
        let (stride, staged) = if is_blank { (0, Vec::new()) } else { deflate(&lacking) };
        let [offset, length, deflated] =
            [offset, lacking.len(), staged.len()].map(|n| (n as u32).into());
        let copies = List::new(&copies).expect("a batch touches one more block than it holds");
        (Write { offset, length, staged: deflated, stride, copies }, staged)
    }
}

/// Deflates the bytes or, if that is shorter, the differences between bytes a stride apart. Returns
/// the stride, which is 0 for the plain bytes, and the result.
///
/// One more page renumbers every later entry in the image's tables of kernel objects. Those deflate
/// badly, but each differs from the one before it in the same way.
fn deflate(bytes: &[u8]) -> (u8, Vec<u8>) {
    let pairs = |stride: u8| bytes.iter().skip(stride.into()).zip(bytes);
    let changes = |stride: &u8| pairs(*stride).filter(|(later, earlier)| later != earlier).count();
    let stride = (4..=128).step_by(4).min_by_key(changes).expect("there are strides");
    let first = bytes.iter().copied().take(stride.into());
    let differences =
        first.chain(pairs(stride).map(|(later, earlier)| later.wrapping_sub(*earlier)));
    let plain = compress_to_vec_zlib(bytes, LEVEL);
    let filtered = compress_to_vec_zlib(&Vec::from_iter(differences), LEVEL);
    if filtered.len() < plain.len() { (stride, filtered) } else { (0, plain) }
}
