//! Works out which RAM an image uses from the boot script on, and checks that none of it is the
//! firmware's.
//!
//! seL4 takes all the RAM that it was built for, and Microkit cannot tell it to leave any out. So
//! this module estimates how far an image can reach, erring on the large side.

use std::ops::Range;

use anyhow::{Result, bail};
use hydra_protocol::PAGE;

use crate::arch::LINUX_HEADER;
use crate::board::Board;
use crate::capdl::{self, Image, Kind, LARGE_FRAME, Object};
use crate::description::System;
use crate::ranges::{covered, overlap, without};

/// An upper bound on the bytes that a FIT adds to an image.
const FIT_EXTRA: u64 = 64 << 10;

/// The kernel puts the boot code's objects within this distance of the top of its RAM. They are a
/// CNode of 4 MiB, aligned to its size, and a few pages.
const TOP: u64 = 16 << 20;

/// A range of physical addresses that is written, and what it is used for.
#[derive(Clone, Debug)]
pub struct RamUse {
    pub place: Range<u64>,
    pub what: &'static str,
    fix: &'static str,
}

/// Lists the RAM that an image uses. `length` is the size of the finished image, and
/// `per_device_bytes` are loaded after the identity.
pub fn uses(
    image: &Image,
    length: u64,
    per_device_bytes: u64,
    board: &Board,
    kernel_ram: &[Range<u64>],
) -> Vec<RamUse> {
    let mut uses = Vec::new();
    let mut add = |what, fix, places: &[Range<u64>]| {
        uses.extend(places.iter().map(|place| RamUse { place: place.clone(), what, fix }));
    };
    let boot = &board.boot;
    let from = |start: u64, size| start..start.saturating_add(size);
    let shrink = "shrink the system, or move the firmware";
    let move_firmware = "move the firmware";

    let loader = from(boot.image.saturating_sub(LINUX_HEADER), LINUX_HEADER + length);
    add("the loader", shrink, &[loader]);
    add("the signed image", "move boot.fit", &[from(boot.fit, length + FIT_EXTRA)]);
    let identity = from(boot.identity, PAGE as u64 + per_device_bytes);
    add("the identity", "move boot.identity", &[identity]);
    let loaded = capdl::loaded(image.bytes());
    add("the kernel and the programs", shrink, &loaded);

    let objects = image.objects();
    let fixed = objects.iter().filter_map(|frame| Some(from(frame.physical?, frame.size())));
    let fixed: Vec<_> = fixed.collect();
    add("a region with a fixed address", "move the region", &fixed);

    let free = without(kernel_ram, &loaded);
    let last = free.iter().rfind(|range| range.end - range.start >= TOP);
    let end = last.map_or(TOP, |range| range.end);
    let top = without(&free, &[from(0, end - TOP)]);
    add("seL4's first objects, which go at the top of its RAM", move_firmware, &top);

    // Making the first object from a block of untyped memory clears the whole block. No block spans
    // the boot code's objects, so none of the large blocks has the last page.
    let free = without(&free, &[from(end - PAGE as u64, PAGE as u64)]);
    let unplaced = (0..objects.len()).filter(|id| image.place(*id).is_none());
    let sizes: Vec<_> = unplaced.map(|id| most_bytes(&objects[id])).collect();
    let reach = reach(&without(&free, &fixed), &sizes);
    for block in free.iter().flat_map(blocks) {
        if block.start < reach {
            add("the system's objects, and seL4 clears all of it", shrink, &[block]);
        } else if fixed.iter().any(|frame| overlap(frame, &block)) {
            let what = "a region with a fixed address, and seL4 clears all of it";
            add(what, "move the region", &[block]);
        }
    }
    uses
}

/// Returns the application's memory regions that would keep the last boot's bytes through a reset.
///
/// seL4 clears only the RAM that it was built for. The Microkit tool may put a driver's rings
/// outside that, and a driver that finds its old indices there does not work. A guest's RAM may
/// lie there too. Not listed are a region that nothing writes, which the boot loader fills, and a
/// region at the identity's address, which the audit refuses.
pub fn kept_through_reset(
    system: &System,
    board: &Board,
    kernel_ram: &[Range<u64>],
) -> Result<Vec<Range<u64>>> {
    let mut places = Vec::new();
    for region in system.root.children("memory_region") {
        let Some(place) = region.physical()? else { continue };
        if covered(&place, board.memory.ram.iter().cloned())
            && !kernel_ram.iter().any(|cleared| overlap(cleared, &place))
            && !overlap(&place, &board.boot.identity_page())
            && system.maps_of(region.name()).any(|map| map.is_writable())
        {
            places.push(place);
        }
    }
    Ok(places)
}

/// Refuses any use of RAM that the board reserves.
pub fn check(uses: &[RamUse], board: &Board) -> Result<()> {
    for Range { start, end } in &board.memory.reserved {
        if let Some(used) = uses.iter().find(|used| overlap(&used.place, &(*start..*end))) {
            let RamUse { place, what, fix } = used;
            bail!(
                "board.toml reserves {start:#x}..{end:#x} for firmware, but {:#x}..{:#x} is for \
                 {what}; {fix} (see docs/guides/boards.md)",
                place.start,
                place.end
            );
        }
    }
    Ok(())
}

/// Returns an upper bound on an object's size.
fn most_bytes(object: &Object) -> u64 {
    const SLOT_BYTES: u64 = 32;
    match object.kind {
        Kind::Frame => object.size(),
        Kind::CNode => object.size() * SLOT_BYTES,
        // The largest other kind of object is the root of an address space.
        _ => 2 * PAGE as u64,
    }
}

/// Returns an address that objects of these sizes all lie below.
///
/// The boot code fills RAM from the bottom, the largest objects first. It may leave gaps, but not
/// in a stretch that has the size and the alignment of the largest.
fn reach(free: &[Range<u64>], sizes: &[u64]) -> u64 {
    let stretch = sizes.iter().copied().fold(LARGE_FRAME as u64, u64::max);
    let mut left = sizes.iter().sum::<u64>().next_multiple_of(stretch);
    for range in free {
        let start = range.start.next_multiple_of(stretch);
        let room = (range.end - range.end % stretch).saturating_sub(start);
        if left <= room {
            return start + left;
        }
        left -= room;
    }
    u64::MAX
}

/// Cuts free RAM up as the kernel does: into the largest blocks that are aligned to their size.
fn blocks(free: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let at = |start: u64| {
        let bits = (free.end - start).checked_ilog2()?.min(start.trailing_zeros());
        Some(start..start + (1 << bits))
    };
    std::iter::successors(at(free.start), move |block| at(block.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn blocks_grow_with_their_alignment_and_shrink_towards_the_end() {
        let found = Vec::from_iter(blocks(&(3..22)));
        assert_eq!(found, [3..4, 4..8, 8..16, 16..20, 20..22]);
        assert_eq!(Vec::from_iter(blocks(&(0..5))), [0..4, 4..5]);
    }

    #[test]
    fn only_whole_stretches_count_as_room() {
        let free = [MIB..5 * MIB, 7 * MIB..20 * MIB];
        assert_eq!(reach(&free, &[2 * MIB]), 4 * MIB);
        assert_eq!(reach(&free, &[2 * MIB, 16]), 10 * MIB);
        assert_eq!(reach(&free, &[2 * MIB; 8]), u64::MAX);
    }
}
