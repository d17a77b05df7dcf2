//! Feeds a target's memory to a MAC.

use hydra_protocol::{Extent, Mac, PAGE};

use crate::{Machine, Page};

/// Pages copied at a time: enough to spread the cost of entering the MAC, and few enough to stay
/// in a 32 KiB data cache.
const BATCH: usize = 4;

#[repr(align(64))]
struct Batch([Page; BATCH]);

/// The MAC sees only a private copy, so the target cannot change a block while it is in use.
pub fn absorb(mac: &mut Mac, extents: impl Iterator<Item = Extent>, machine: &mut impl Machine) {
    let Batch(batch) = &mut Batch([[0; PAGE]; BATCH]);
    for Extent { region, offsets } in extents {
        let end_page = offsets.end.div_ceil(PAGE);
        for page in (offsets.start / PAGE..end_page).step_by(BATCH) {
            let pages = &mut batch[..BATCH.min(end_page - page)];
            machine.read(region, page, pages);
            let (bytes, base) = (pages.as_flattened(), page * PAGE);
            let end = bytes.len().min(offsets.end - base);
            mac.update(&bytes[offsets.start.saturating_sub(base)..end]);
        }
    }
}
