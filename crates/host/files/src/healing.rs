//! The pages that a device takes back when it is healed.

use hydra_manifest::Span;
use hydra_protocol::PAGE;
use sha2::{Digest, Sha256};

use crate::{Reference, Region};

impl Region {
    /// A page as every device of the release has it: with zeros where a device has bytes of its own.
    pub fn common_page(&self, number: usize) -> [u8; PAGE] {
        let mut page = self.bytes.as_chunks().0[number];
        let start = self.start + (number * PAGE) as u64;
        let within = |address: u64| (address.clamp(start, start + PAGE as u64) - start) as usize;
        self.per_device.iter().for_each(|part| page[within(part.start)..within(part.end)].fill(0));
        page
    }

    /// The digest of each such page.
    pub fn common_digests(&self) -> impl Iterator<Item = [u8; 32]> {
        (0..self.bytes.len() / PAGE).map(|number| Sha256::digest(self.common_page(number)).into())
    }
}

impl Reference {
    /// The bytes that healing leaves alone: the holes, and the per-device parts.
    pub fn kept_in_healing(&self) -> Vec<Span> {
        let parts = (0..).zip(self.regions()).flat_map(|(number, region)| {
            region.per_device.iter().map(move |part| region.span(number, part.start..part.end))
        });
        self.holes().into_iter().chain(parts).collect()
    }
}
