//! Finds the spec and the frames' bytes in a loader image.
//!
//! An image is the loader's code, a header, a table of regions, and the regions' bytes. The boot
//! code's last three regions are the spec, the embedded frames, and its own program headers.

use std::ops::Range;

use hydra_protocol::PAGE;
use zerocopy::FromBytes;
use zerocopy::little_endian::U64;

const MAGIC: u64 = 0x5e14_dead_14de_5ead;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    magic: U64,
    /// From the header to the end of the image.
    size: U64,
    _kernel_entry: U64,
    boot_code: [U64; 2],
    _boot_code_virtual: [U64; 2],
    regions: U64,
}

#[derive(FromBytes, zerocopy::Immutable)]
#[repr(C)]
struct Region {
    physical: U64,
    size: U64,
    offset: U64,
    _kind: U64,
}

#[derive(Clone)]
pub struct Parts {
    pub spec: Range<usize>,
    pub frames: Range<usize>,
    pub frames_physical: u64,
    /// The pages of the boot code, its spec and its frames. Each takes a capability slot.
    pub boot_pages: usize,
}

impl Parts {
    pub fn find(image: &[u8]) -> Option<Self> {
        // The loader's code has the magic number too, but not followed by this size.
        let (header, rest) = (0..image.len()).find_map(|start| {
            let (header, rest) = Header::read_from_prefix(&image[start..]).ok()?;
            (header.magic == MAGIC && header.size == (image.len() - start) as u64)
                .then_some((header, rest))
        })?;
        let count = header.regions.get() as usize;
        let (regions, data) = <[Region]>::ref_from_prefix_with_elems(rest, count).ok()?;
        let [.., spec, frames, _program_headers] = regions else { return None };
        let place = |region: &Region| {
            let start = (image.len() - data.len()).checked_add(region.offset.get() as usize)?;
            let end = start.checked_add(region.size.get() as usize)?;
            (end <= image.len()).then_some(start..end)
        };
        let [start, end] = header.boot_code.map(u64::from);
        Some(Self {
            spec: place(spec)?,
            frames: place(frames)?,
            frames_physical: frames.physical.get(),
            boot_pages: end.checked_sub(start)? as usize / PAGE,
        })
    }
}
