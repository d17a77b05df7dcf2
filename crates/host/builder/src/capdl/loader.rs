//! Finds the spec and the frames' bytes in a loader image, and adds to what its loader copies.
//!
//! An image is the loader's code, a header, a table of segments, and the segments' bytes. The last
//! three segments that Microkit writes are the spec, the embedded frames, and the boot code's
//! program headers. HYDRA's own entries come after those.

use std::ops::Range;

use hydra_protocol::PAGE;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ranges::overlap;

const MAGIC: u64 = 0x5e14_dead_14de_5ead;

/// The alignment of each segment's bytes in a finished image. The loader runs with the caches off,
/// and copies byte by byte unless both ends of a copy are aligned.
const ALIGNMENT: u64 = 16;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: U64,
    /// The bytes from the header to the end of the image.
    size: U64,
    _kernel_entry: U64,
    boot_code: [U64; 2],
    _boot_code_virtual: [U64; 2],
    segments: U64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Segment {
    physical: U64,
    size: U64,
    offset: U64,
    kind: U64,
}

impl Segment {
    fn place(&self) -> Range<u64> {
        self.physical.get()..self.physical.get() + self.size.get()
    }
}

/// A copy that the loader makes before it starts the kernel, between physical addresses.
pub struct Move {
    pub from: u64,
    pub to: u64,
    pub size: usize,
    /// Whether the loader then fills the source with zeros.
    pub wipes: bool,
}

impl Move {
    /// Yields the moves that fill whole pages with zeros. The image carries one page of zeros, and
    /// each further move doubles the cleared range.
    pub fn clearing(Range { start, end }: Range<u64>) -> impl Iterator<Item = Self> {
        let size = (end - start) as usize;
        let done = std::iter::successors(Some(PAGE), |done| Some(2 * done));
        let doublings = done.take_while(move |done| *done < size).map(move |done| Self {
            from: start,
            to: start + done as u64,
            size: done.min(size - done),
            wipes: false,
        });
        [Self { from: start, to: start, size: PAGE, wipes: true }].into_iter().chain(doublings)
    }
}

/// Splits an image into the header's offset, the header, the table and the bytes that follow it.
fn split(image: &[u8]) -> Option<(usize, Header, &[Segment], &[u8])> {
    // The loader's code has the magic number too, but not followed by this size.
    let (start, header, rest) = (0..image.len()).find_map(|start| {
        let (header, rest) = Header::read_from_prefix(&image[start..]).ok()?;
        (header.magic == MAGIC && header.size == (image.len() - start) as u64)
            .then_some((start, header, rest))
    })?;
    let count = header.segments.get() as usize;
    let (segments, data) = <[Segment]>::ref_from_prefix_with_elems(rest, count).ok()?;
    Some((start, header, segments, data))
}

/// Returns the physical memory that an image fills, and the `place` that it takes itself.
pub fn footprint(image: &[u8], place: Range<u64>) -> Vec<Range<u64>> {
    let segments = split(image).into_iter().flat_map(|(_, _, segments, _)| segments);
    segments.map(Segment::place).chain([place]).collect()
}

/// Returns where the loader puts the kernel, and then the boot code with its spec and frames.
pub fn loaded(image: &[u8]) -> Vec<Range<u64>> {
    let Some((_, header, segments, _)) = split(image) else { return Vec::new() };
    let boot_code = header.boot_code[0].get()..header.boot_code[1].get();
    let places = stock(segments).iter().map(Segment::place);
    let mut kernel: Vec<_> = places.filter(|place| !overlap(place, &boot_code)).collect();
    kernel.push(boot_code);
    kernel
}

/// Returns the image with more entries in its table, which make the moves in order, and with
/// each segment's bytes aligned.
///
/// An entry's offset may lead out of the image, because the loader always runs at `address`.
pub fn with_moves(image: &[u8], address: u64, moves: &[Move]) -> Option<Vec<u8>> {
    let (start, mut header, segments, packed) = split(image)?;
    let kind = segments.first()?.kind;
    let entries = segments.len() + moves.len() + moves.iter().filter(|one| one.wipes).count();
    let base = address + (start + size_of::<Header>() + entries * size_of::<Segment>()) as u64;
    let align = |data: &mut Vec<u8>| {
        let end = (base + data.len() as u64).next_multiple_of(ALIGNMENT);
        data.resize((end - base) as usize, 0);
    };
    let mut table = Vec::new();
    let mut data = Vec::new();
    align(&mut data);
    for segment in segments {
        table.push(Segment { offset: (data.len() as u64).into(), ..*segment });
        let bytes = packed.get(segment.offset.get() as usize..)?;
        data.extend(bytes.get(..segment.size.get() as usize)?);
        align(&mut data);
    }

    let mut zeros = 0;
    for &Move { from, to, size, wipes } in moves {
        let wipe = wipes.then_some((from, data.len() as u64));
        for (to, offset) in [(to, from.wrapping_sub(base))].into_iter().chain(wipe) {
            let physical = to.into();
            let size = (size as u64).into();
            table.push(Segment { physical, size, offset: offset.into(), kind });
        }
        if wipes {
            zeros = zeros.max(size);
        }
    }
    header.segments.set(table.len() as u64);
    header.size.set((size_of::<Header>() + size_of_val(&*table) + data.len() + zeros) as u64);
    Some([&image[..start], header.as_bytes(), table.as_bytes(), &data, &vec![0; zeros]].concat())
}

/// Returns where the loader of an image at `address` copies any of the bytes at `source`.
pub fn copies_of(image: &[u8], address: u64, source: Range<u64>) -> Vec<Range<u64>> {
    let Some((_, _, segments, data)) = split(image) else { return Vec::new() };
    let base = address.wrapping_add((image.len() - data.len()) as u64);
    let copy = |segment: &Segment| {
        let range_at = |start: u64| start..start.saturating_add(segment.size.get());
        let from = range_at(base.wrapping_add(segment.offset.get()));
        overlap(&from, &source).then(|| range_at(segment.physical.get()))
    };
    segments.iter().filter_map(copy).collect()
}

/// Returns the offsets of the header with its table, and of the spec. Nothing else of an image is
/// parsed, so the fuzzer changes only these bytes.
pub fn structure(image: &[u8]) -> Option<[Range<usize>; 2]> {
    let (start, .., data) = split(image)?;
    Some([start..image.len() - data.len(), Offsets::find(image)?.spec])
}

/// Returns the entries that the Microkit tool wrote, whose bytes follow one another in the image
/// with no more than padding between them.
fn stock(segments: &[Segment]) -> &[Segment] {
    let mut next = 0_u64;
    let follows = |segment: &&Segment| {
        let padding = segment.offset.get().wrapping_sub(next);
        next = segment.offset.get().wrapping_add(segment.size.get());
        padding < ALIGNMENT
    };
    &segments[..segments.iter().take_while(follows).count()]
}

/// Where the spec and the embedded frames lie in an image.
#[derive(Clone)]
pub struct Offsets {
    pub spec: Range<usize>,
    pub frames: Range<usize>,
    pub frames_physical: u64,
    /// The pages of the boot code, its spec and its frames. Each takes a capability slot.
    pub boot_pages: usize,
}

impl Offsets {
    pub fn find(image: &[u8]) -> Option<Self> {
        let (_, header, segments, data) = split(image)?;
        let [.., spec, frames, _program_headers] = stock(segments) else { return None };
        let place = |segment: &Segment| {
            let start = (image.len() - data.len()).checked_add(segment.offset.get() as usize)?;
            let end = start.checked_add(segment.size.get() as usize)?;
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

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn each_segment_is_copied_from_an_aligned_address_and_keeps_its_bytes() {
        const ADDRESS: u64 = 0x7000_0000;
        let contents: [&[u8]; _] = [&[1; 12], &[2; 33], &[3; 4096], &[4; 5]];
        let mut end = 0;
        let segments = contents.map(|bytes| {
            let offset = end;
            end += bytes.len() as u64;
            Segment { offset: offset.into(), size: (end - offset).into(), ..Segment::new_zeroed() }
        });
        let size = (size_of::<Header>() + size_of_val(&segments)) as u64 + end;
        let header = Header {
            magic: MAGIC.into(),
            size: size.into(),
            segments: 4.into(),
            ..Header::new_zeroed()
        };
        let packed =
            [&[0; 24], header.as_bytes(), segments.as_bytes(), &contents.concat()].concat();

        let wiping = Move { from: 0x5f00_0000, to: 0x6000_0000, size: 8, wipes: true };
        let image = with_moves(&packed, ADDRESS, &[wiping]).unwrap();
        let (_, _, segments, data) = split(&image).unwrap();
        let copied = |segment: &Segment| {
            let start = image.len() - data.len() + segment.offset.get() as usize;
            assert_eq!(start % 16, 0);
            &image[start..][..segment.size.get() as usize]
        };
        assert_eq!(Vec::from_iter(stock(segments).iter().map(copied)), contents);
        assert_eq!(copied(segments.last().unwrap()), [0; 8]);
        assert_eq!(image[Offsets::find(&image).unwrap().frames], *contents[2]);
    }
}
