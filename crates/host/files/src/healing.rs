//! The pages that are sent to a device to heal it.

use hydra_manifest::Span;
use hydra_protocol::PAGE;
use sha2::{Digest, Sha256};

use crate::{Reference, Region};

impl Region {
    /// Returns a page as all devices of the release share it, with zeros for per-device bytes.
    pub fn common_page(&self, number: usize) -> [u8; PAGE] {
        let mut page = self.bytes.as_chunks().0[number];
        let start = self.start + (number * PAGE) as u64;
        let within = |address: u64| (address.clamp(start, start + PAGE as u64) - start) as usize;
        self.per_device.iter().for_each(|part| page[within(part.start)..within(part.end)].fill(0));
        page
    }

    /// Returns the digest of each page from [`Self::common_page`].
    pub fn common_digests(&self) -> impl Iterator<Item = [u8; 32]> {
        (0..self.bytes.len() / PAGE).map(|number| Sha256::digest(self.common_page(number)).into())
    }
}

impl Reference {
    /// Returns the bytes that healing leaves alone: the mutable and the per-device ranges.
    pub fn kept_in_healing(&self) -> Vec<Span> {
        let parts = (0..).zip(self.regions()).flat_map(|(number, region)| {
            region.per_device.iter().map(move |part| region.span(number, part.start..part.end))
        });
        self.holes().into_iter().chain(parts).collect()
    }
}
