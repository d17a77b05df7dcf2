//! The settings that `hydra-image` writes for each domain, into read-only pages of the image.
//!
//! The tool and the domains are built together, so these layouts may change between releases. In a
//! set of regions or of children, bit `n` stands for the region with number `n` or the child with
//! id `n`. A flag is a byte that is one for true.
#![no_std]

mod list;
pub mod live;
mod profile;
mod recovery;
pub mod replicas;
mod shared_pages;
pub mod vault;

pub use list::List;
pub use profile::Profile;
pub use recovery::{Area, MAX_ERASABLE, Recovery, Services};
pub use shared_pages::{MAX_SHARED_PAGES, STUB_BYTES, SharedPage, SharedPages, Store};

use core::ops::Range;

use hydra_protocol::{Bounds, MAX_REGIONS, MAX_VOTERS, PAGE, ReleaseId};
use zerocopy::little_endian::{U16, U32, U64, U128};

/// The most children that Microkit lets one domain have.
pub const MAX_CHILDREN: usize = 62;

/// The most frames in all attestable regions together. Microkit cannot boot this many.
pub const MAX_FRAMES: usize = 1 << 16;

pub const MAX_WRITERS: usize = 256;

/// The most byte ranges that are attested apart from the rest of their pages.
pub const MAX_SPANS: usize = 256;

/// How many bytes of a domain's name the console prints.
pub const LABEL_BYTES: usize = 32;

/// The fault handler's root slot for its table of frame capabilities.
pub const FRAME_TABLE_SLOT: u8 = 1;

/// The fault handler's root slot for the address space of child zero. The others follow by id.
pub const FIRST_VSPACE_SLOT: u8 = 2;

hydra_layout::layouts! {
    /// Attest's settings: what it may measure.
    pub struct Targets {
        pub release: ReleaseId,
        pub profile: Profile,
        pub regions: List<Region, MAX_REGIONS>,
        /// The mutable byte ranges in those regions, which are measured as zeros.
        pub holes: List<Span, MAX_SPANS>,
        /// The regions that can be written without the fault handler's knowing.
        pub unlocked: U128,
        /// The lowest address of attest's own stack.
        pub stack_bottom: U64,
        /// The regions of the programs whose live state the inspector checks.
        pub inspected: U128,
    }

    /// A byte range in a region, or in a child's state, as offsets from the start of that.
    pub struct Span {
        /// The region's number, or the child's id.
        pub of: u8,
        pub start: U32,
        pub end: U32,
    }

    /// An attestable region, made of whole frames.
    pub struct Region {
        /// The region's address in the measured domain.
        pub start: U64,
        pub size: U64,
        /// The region's address in the domain that reads these settings.
        pub window: U64,
        pub frame_size: U32,
        /// The number of the region's first frame. Frames are numbered through all regions.
        pub first_frame: U32,
        pub writers: U64,
        /// The children that `atomic` suspends: the region's writers and its owner.
        pub users: U64,
    }

    /// The memory that the fault handler can lock, and the [`Policy`] for writes to it.
    pub struct Locks {
        pub regions: List<Region, MAX_REGIONS>,
        pub writers: List<Writer, MAX_WRITERS>,
        /// The regions from which some domain can run code.
        pub executable: U128,
        pub policy: u8,
        /// How many frames to lock, or pages to copy, in one call.
        pub slice: u8,
        /// Whether the writers' mappings start empty, so that the fault handler must make them.
        pub start_unmapped: u8,
    }

    pub struct Writer {
        pub child: u8,
        pub region: u8,
        pub executable: u8,
        /// The region's address in the child.
        pub start: U64,
        /// Where the capabilities for this mapping's frames start in the frame table.
        pub first_capability: U32,
    }

    /// The fault handler's settings: the domains that it supervises.
    pub struct Supervision {
        /// The fault handler's children, and the other domains whose crashes it records.
        pub children: List<Child, MAX_CHILDREN>,
        pub locks: Locks,
        /// The attested bytes among the children's data, which a restart leaves alone.
        pub kept: List<Span, MAX_SPANS>,
        /// The pages of the children's data that hold both tracked symbols and variables.
        pub shared_pages: SharedPages,
        /// For each voter, the id under which its domain's crashes are recorded.
        pub replicated: List<u8, MAX_VOTERS>,
        /// The fault handler's address for the `hydra_health` of each domain that reports health.
        pub health_words: List<U64, MAX_CHILDREN>,
        /// The threads that the inspector checks.
        pub inspected: List<live::InspectedThread, MAX_CHILDREN>,
    }

    /// A supervised domain, and how to start it afresh.
    pub struct Child {
        /// The domain's Microkit id if it is the fault handler's child, or an id that no child has.
        pub id: U64,
        /// The domain's address for the routine that it runs after a restart, before `entry`.
        pub restart_routine: U64,
        pub entry: U64,
        pub stack_top: U64,
        /// The fault handler's address for the domain's data, stack and IPC buffer, in that order.
        pub state: U64,
        /// The length of `state`. It is zero for a domain that stays down after a crash.
        pub state_pages: U64,
        /// The fault handler's address for the initial bytes of the domain's data.
        pub initial: U64,
        /// The length of `initial`. The rest of the state starts as zeros.
        pub initial_pages: U64,
        pub executable: u8,
        pub parent: u8,
        /// Whether the fault handler holds the capability to the domain's thread.
        pub has_thread: u8,
    }

    /// The driver's settings, from `board.toml`.
    pub struct Hardware {
        pub dma: U32,
        pub descriptors: U32,
        pub counter_sector: U32,
        /// The first sector that the recovery domain may reach, and how many.
        pub recovery_sectors: [U32; 2],
        /// The first sector that the vault may reach, and how many.
        pub vault_sectors: [U32; 2],
        pub phy: u8,
        /// Whether the disk has a boot counter.
        pub has_counter: u8,
    }

    /// Random bytes that the boot loader has drawn for this boot.
    pub struct Seed {
        /// [`Seed::MARK`], if the boot script has written the draws.
        mark: [u8; 8],
        draws: [[u8; 8]; 8],
    }

    /// How to print on a UART that the boot loader has set up.
    pub struct PolledUart {
        /// The offsets of the data register and the status register.
        pub data: U32,
        pub status: U32,
        /// A bit of the status, and whether it is set when there is room for a byte.
        pub bit: u8,
        pub means_room: u8,
        /// The registers' width: 8 or 32.
        pub bits: u8,
    }

    /// The writes that start a watchdog or a reset, and those that feed the watchdog.
    pub struct DeviceWrites {
        pub start: List<RegisterWrite, 8>,
        pub feed: List<RegisterWrite, 8>,
    }

    pub struct RegisterWrite {
        pub offset: U32,
        pub value: U32,
        /// The register's width: 16 or 32.
        pub bits: u8,
    }

    /// The settings of the copier and net, where they are a client of an sDDF system's network.
    pub struct SharedNic {
        /// The capacity of the queues to and from the receive virtualiser.
        pub receive_buffers: U16,
        /// Whether the card fills in checksums, and needs their fields to be zero.
        pub fills_checksums: u8,
    }

    /// The console's settings.
    pub struct Labels {
        pub children: [List<u8, LABEL_BYTES>; MAX_CHILDREN],
        /// The text to print once the device is ready.
        pub hint: List<u8, 1024>,
    }
}

impl Bounds for Region {
    fn bounds(&self) -> Range<u64> {
        self.start.get()..self.start.get() + self.size.get()
    }

    fn frame_size(&self) -> usize {
        self.frame_size.get() as usize
    }
}

impl Span {
    /// Clips the spans of `of` to `offsets`, and returns them relative to the start of `offsets`.
    pub fn within(
        spans: &[Self],
        of: usize,
        offsets: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        let place =
            move |at: U32| (at.get() as usize).clamp(offsets.start, offsets.end) - offsets.start;
        let own = spans.iter().filter(move |span| usize::from(span.of) == of);
        own.map(move |span| place(span.start)..place(span.end)).filter(|part| !part.is_empty())
    }
}

impl Region {
    pub fn pages(&self) -> usize {
        self.size.get() as usize / PAGE
    }

    pub fn frames(&self) -> Range<usize> {
        let first = self.first_frame.get() as usize;
        first..first + self.size.get() as usize / self.frame_size()
    }
}

/// Who deals with a domain's fault, once the fault handler has recorded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Parent {
    FaultHandler,
    /// Microkit's monitor prints the fault.
    Monitor,
    /// One of the application's domains deals with the fault.
    Application,
    /// The domain is replicated, and its voter has dealt with the fault already.
    Voter,
}

/// The capabilities in the fault handler's table for a domain that has another parent.
#[derive(Clone, Copy)]
pub enum WatchSlot {
    Thread,
    ParentEndpoint,
    OwnEndpoint,
    CSpace,
    VSpace,
}

impl WatchSlot {
    /// The first index that is not for a frame.
    pub const FIRST: u32 = 0xfe00;

    pub const COUNT: u32 = 5;

    /// Returns the table's index of this capability, for the domain with this id.
    pub fn of(self, id: u8) -> u32 {
        Self::FIRST + u32::from(id) * Self::COUNT + self as u32
    }
}

/// What becomes of a write to a locked page, under the mechanisms that leave it to the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Policy {
    /// The writer waits for the page.
    Stall,
    /// The measurement is aborted, and the write proceeds.
    Abort,
    /// The writer is stopped, as if it had crashed.
    Stop,
}

impl Policy {
    pub const ALL: [(Self, &str); 3] =
        [(Self::Stall, "stall"), (Self::Abort, "abort"), (Self::Stop, "stop")];
}

impl Seed {
    /// The name and the version of the format.
    pub const MARK: [u8; 8] = *b"HYDRASD1";

    /// Returns the draws, unless they are whatever the RAM happened to hold.
    pub fn draws(&self) -> Option<&[[u8; 8]; 8]> {
        (self.mark == Self::MARK).then_some(&self.draws)
    }
}
