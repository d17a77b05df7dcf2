//! What a voter is told about the domain that it stands in for, and where it leaves its record.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use hydra_protocol::{Faults, MAX_COPIES, PAGE};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::List;

/// The most pages of one copy, with those that it shares.
pub const MAX_PAGES: usize = 1 << 14;

/// The most runs of them.
pub const MAX_AREAS: usize = 64;

/// The time between two of the ticker's ticks.
pub const TICK_MS: u32 = 10;

/// The ticker's channel to the first voter. The others follow.
pub const FIRST_TICK_CHANNEL: u8 = 8;

/// In the voter's table of capabilities, the domain's own keep their Microkit slots. A reply object
/// for each copy follows here.
pub const FIRST_REPLY_SLOT: u64 = 512;

/// And here, each copy's frames.
pub const FIRST_FRAME_SLOT: u64 = 1024;

/// A replicated domain.
///
/// Its pages are numbered: first those that it cannot write, then its data, then what starts
/// blank, then its IPC buffer, and last those that it shares. It is aligned, since the voter reads it at every call.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(8))]
pub struct Replicas {
    /// Bit `n` is set if it may notify channel `n`.
    pub notifies: U64,
    /// Likewise, call.
    pub calls: U64,
    /// Its first instruction.
    pub entry: U64,
    /// Its first stack pointer.
    pub stack_top: U64,
    /// The routine that has a copy store its floating-point registers.
    pub save: U64,
    /// The one that has it load them.
    pub load: U64,
    /// Where they go: a part of the IPC buffer's page that seL4 does not use.
    pub save_area: U64,
    /// Where the voter sees each copy's pages.
    pub windows: [U64; MAX_COPIES],
    /// Where it sees those up to `first_blank` as they were released.
    pub release: U64,
    /// Where it keeps each shared page as the copies last got it.
    pub seen: U64,
    /// Makes all of this add up to zero.
    pub checksum: U32,
    /// How many ticks the last copy may lag.
    pub timeout_ticks: U32,
    /// The ticks between two comparisons of what was written.
    pub check_ticks: U32,
    /// The first page that it can write.
    pub first_data: U32,
    /// The first page that starts blank.
    pub first_blank: U32,
    /// The page of its IPC buffer.
    pub ipc_buffer: U32,
    /// How many pages there are.
    pub pages: U32,
    /// The voter's number.
    pub number: u8,
    /// Two or three.
    pub copies: u8,
    /// One if any copy is on another core than the voter.
    pub is_spread: u8,
    /// One if a peer that shares its memory can run in the middle of an event.
    pub has_concurrent_peers: u8,
    /// One if it starts afresh when there is no majority.
    pub restarts: u8,
    /// One if it has an endpoint.
    pub takes_calls: u8,
    /// One if the kernel has a console.
    pub prints: u8,
    /// The voter's channel from the ticker, which the domain does not use.
    pub tick: u8,
    /// All its memory, in order of page.
    pub areas: List<Area, MAX_AREAS>,
    /// The bytes of that which attest measures.
    pub measured: List<Measured, 256>,
}

hydra_layout::layouts! {
    /// A run of a copy's pages.
    pub struct Area {
        /// Where the copy sees it.
        pub start: U64,
        /// The number of its first page.
        pub first: U32,
        /// Its length in pages.
        pub pages: U32,
        /// If it is shared, where the voter sees the memory that the peers have.
        pub shared: U64,
        /// One if the domain may write it.
        pub writable: u8,
    }

    /// Some measured bytes.
    pub struct Measured {
        /// The first one's offset, from the start of page zero.
        pub start: U32,
        /// The offset after the last.
        pub end: U32,
        /// The number of the attestable region that they lie in, for each copy.
        pub regions: [u8; MAX_COPIES],
    }
}

impl Replicas {
    /// The sum of all its words. Any one flipped bit changes it.
    pub fn sum(&self) -> u32 {
        let (words, rest) = self.as_bytes().as_chunks();
        let words = words.iter().map(|word| u32::from_le_bytes(*word));
        words.chain(rest.iter().map(|byte| u32::from(*byte))).fold(0, u32::wrapping_add)
    }

    /// The area with this page.
    pub fn area(&self, page: usize) -> Option<&Area> {
        self.areas.items().iter().find(|area| area.numbers().contains(&page))
    }

    /// The number of the page at an address.
    pub fn page_at(&self, address: u64) -> Option<usize> {
        self.areas.items().iter().find_map(|area| {
            area.numbers().nth((address.checked_sub(area.start.get())? / PAGE as u64) as usize)
        })
    }

    /// Undoes that.
    pub fn address_of(&self, page: usize) -> u64 {
        self.area(page).map_or(0, |area| area.start.get() + area.offset_of(page))
    }
}

impl Area {
    /// The numbers of its pages.
    pub fn numbers(&self) -> Range<usize> {
        self.first.get() as usize..(self.first.get() + self.pages.get()) as usize
    }

    /// How far one of them is from its start.
    pub fn offset_of(&self, page: usize) -> u64 {
        ((page - self.numbers().start) * PAGE) as u64
    }
}

const WORDS: usize = size_of::<Faults>() / 8;

/// The words in which a voter leaves its record for attest. Either can preempt the other, so there
/// is room for two editions, and a count says which is whole.
#[derive(Clone, Copy)]
pub struct Bulletin<'a>(&'a [AtomicU64; 1 + 2 * WORDS]);

impl<'a> Bulletin<'a> {
    /// The bytes of one.
    pub const BYTES: usize = 8 * (1 + 2 * WORDS);

    /// One voter's, in the region that has them all.
    pub fn of(voter: u8, region: &'a [AtomicU64]) -> Option<Self> {
        region.as_chunks().0.get(usize::from(voter)).map(Self)
    }

    /// Replaces the record.
    pub fn post(self, faults: &Faults) {
        let edition = self.0[0].load(Ordering::Relaxed) + 1;
        let words = faults.as_bytes();
        for (to, word) in self.words(edition).zip(words.as_chunks().0) {
            to.store(u64::from_ne_bytes(*word), Ordering::Release);
        }
        self.0[0].store(edition, Ordering::Release);
    }

    /// The record, or `None` if no voter has posted one. Under a storm of faults it may mix two
    /// editions, since attest must not be kept trying. Its counts only rise, so they still hold.
    pub fn read(self) -> Option<Faults> {
        let mut words = [0; WORDS];
        for _ in 0..3 {
            let edition = Some(self.0[0].load(Ordering::Acquire)).filter(|edition| *edition > 0)?;
            let pairs = words.iter_mut().zip(self.words(edition));
            pairs.for_each(|(to, word)| *to = word.load(Ordering::Relaxed));
            fence(Ordering::Acquire);
            if self.0[0].load(Ordering::Relaxed) == edition {
                break;
            }
        }
        Some(zerocopy::transmute!(words))
    }

    fn words(self, edition: u64) -> impl Iterator<Item = &'a AtomicU64> {
        self.0.iter().skip(1 + edition as usize % 2 * WORDS).take(WORDS)
    }
}
