//! A voter's settings, and the shared memory in which the voter publishes its record of faults.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use hydra_protocol::{Faults, MAX_COPIES, PAGE};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::List;

/// The most pages of one copy, including the pages that it shares with other domains.
pub const MAX_PAGES: usize = 1 << 14;

pub const MAX_AREAS: usize = 64;

pub const TICK_MS: u32 = 10;

/// The ticker's channel to the first voter. The others follow.
pub const FIRST_TICK_CHANNEL: u8 = 8;

/// The slot of the first copy's reply object in the voter's table of capabilities. Below it, the
/// replicated domain's own capabilities keep their Microkit slots.
pub const FIRST_REPLY_SLOT: u64 = 512;

/// The slot in the voter's table from which each copy's frames follow.
pub const FIRST_FRAME_SLOT: u64 = 1024;

/// A voter's description of its replicated domain. It is aligned, since every call reads it.
///
/// The domain's pages are numbered: first those that it cannot write, then its data, then those
/// that start blank, then its IPC buffer, and last those that it shares.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(8))]
pub struct Replicas {
    /// Bit `n` is set if the domain may notify channel `n`.
    pub notifies: U64,
    /// Bit `n` is set if the domain may call channel `n`.
    pub calls: U64,
    pub entry: U64,
    pub stack_top: U64,
    /// The address of the routine by which a copy stores its floating-point registers.
    pub save: U64,
    /// The address of the routine by which a copy loads them.
    pub load: U64,
    /// Where those registers are stored: a part of the IPC buffer's page that seL4 does not use.
    pub save_area: U64,
    /// The voter's address for each copy's pages.
    pub windows: [U64; MAX_COPIES],
    /// The voter's address for the released contents of the pages below `first_blank`.
    pub release: U64,
    /// The voter's address for each shared page as the copies last saw it.
    pub seen: U64,
    /// The value that makes [`Self::sum`] zero.
    pub checksum: U32,
    /// How many ticks the last copy may lag.
    pub timeout_ticks: U32,
    /// The ticks between two comparisons of what was written.
    pub check_ticks: U32,
    /// The first page that the domain can write.
    pub first_data: U32,
    pub first_blank: U32,
    pub ipc_buffer: U32,
    pub pages: U32,
    pub number: u8,
    pub copies: u8,
    /// Whether any copy runs on another core than the voter.
    pub is_spread: u8,
    /// Whether a peer that shares the domain's memory can run in the middle of an event.
    pub has_concurrent_peers: u8,
    pub restarts: u8,
    pub takes_calls: u8,
    /// Whether the kernel has a console.
    pub prints: u8,
    /// The voter's channel from the ticker, which the domain does not use.
    pub tick: u8,
    /// All the domain's memory, in order of page number.
    pub areas: List<Area, MAX_AREAS>,
    /// The byte ranges of that memory that attest measures.
    pub measured: List<Measured, 256>,
}

hydra_layout::layouts! {
    /// A run of a copy's pages.
    pub struct Area {
        /// The area's address in a copy.
        pub start: U64,
        pub first: U32,
        pub pages: U32,
        /// For a shared area, the voter's address for the memory that the peers have.
        pub shared: U64,
        pub writable: u8,
    }

    /// A measured byte range, as offsets from the start of page zero.
    pub struct Measured {
        pub start: U32,
        pub end: U32,
        /// For each copy, the number of the attestable region that has these bytes.
        pub regions: [u8; MAX_COPIES],
    }
}

impl Replicas {
    /// Returns the sum of all words of the settings. Any one flipped bit changes the sum.
    pub fn sum(&self) -> u32 {
        let (words, rest) = self.as_bytes().as_chunks();
        let words = words.iter().map(|word| u32::from_le_bytes(*word));
        words.chain(rest.iter().map(|byte| u32::from(*byte))).fold(0, u32::wrapping_add)
    }

    pub fn area(&self, page: usize) -> Option<&Area> {
        // The voter mostly asks for shared pages, whose areas come last.
        self.areas.items().iter().rfind(|area| area.numbers().contains(&page))
    }

    pub fn page_at(&self, address: u64) -> Option<usize> {
        self.areas.items().iter().find_map(|area| {
            area.numbers().nth((address.checked_sub(area.start.get())? / PAGE as u64) as usize)
        })
    }

    /// Returns the address of a page, or zero if there is no such page.
    pub fn address_of(&self, page: usize) -> u64 {
        self.area(page).map_or(0, |area| area.start.get() + area.offset_of(page))
    }
}

impl Area {
    pub fn numbers(&self) -> Range<usize> {
        self.first.get() as usize..(self.first.get() + self.pages.get()) as usize
    }

    /// Returns a page's offset in bytes from the start of the area.
    pub fn offset_of(&self, page: usize) -> u64 {
        ((page - self.numbers().start) * PAGE) as u64
    }
}

const WORDS: usize = size_of::<Faults>() / 8;

/// The shared words in which a voter publishes its [`Faults`]. The voter and a reader can preempt
/// each other, so there is room for two editions, and a count says which one is complete.
#[derive(Clone, Copy)]
pub struct SharedFaults<'a>(&'a [AtomicU64; 1 + 2 * WORDS]);

impl<'a> SharedFaults<'a> {
    pub const BYTES: usize = 8 * (1 + 2 * WORDS);

    /// Returns one voter's words, from the region that has those of all voters.
    pub fn of(voter: u8, region: &'a [AtomicU64]) -> Option<Self> {
        region.as_chunks().0.get(usize::from(voter)).map(Self)
    }

    pub fn post(self, faults: &Faults) {
        let edition = self.0[0].load(Ordering::Relaxed) + 1;
        let words = faults.as_bytes();
        for (to, word) in self.words(edition).zip(words.as_chunks().0) {
            to.store(u64::from_ne_bytes(*word), Ordering::Release);
        }
        self.0[0].store(edition, Ordering::Release);
    }

    /// Returns the record, or `None` if no voter has posted one.
    ///
    /// Attest must not be kept retrying, so under a storm of faults the result may mix two
    /// editions. The counts only rise, so they still hold.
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
