//! What `hydra-image` tells each domain, in read-only pages of the image.
//!
//! The tool and the domains are built together, so these layouts are private.
#![no_std]

mod list;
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

/// The most writable mappings of attestable regions.
pub const MAX_WRITERS: usize = 256;

/// The most runs of bytes that are attested apart from the rest of their pages.
pub const MAX_SPANS: usize = 256;

/// How much of a domain's name the console prints.
pub const LABEL_BYTES: usize = 32;

/// The fault handler's root slot for its table of frame capabilities.
pub const FRAME_TABLE_SLOT: u8 = 1;

/// The fault handler's root slot for the address space of child zero. The others follow by id.
pub const FIRST_VSPACE_SLOT: u8 = 2;

hydra_layout::layouts! {
    /// For attest: what it may measure.
    pub struct Targets {
        /// Names the reference that was written with this image.
        pub release: ReleaseId,
        /// What a key holder may ask for.
        pub profile: Profile,
        /// The attestable regions, by number.
        pub regions: List<Region, MAX_REGIONS>,
        /// Their bytes that may change, and are measured as zeros.
        pub holes: List<Span, MAX_SPANS>,
        /// Bit `n` is set if region `n` can be written without the fault handler's knowing.
        pub unlocked: U128,
        /// The lowest address of attest's own stack.
        pub stack_bottom: U64,
    }

    /// Some bytes of a region, or of a child's state.
    pub struct Span {
        /// The region's number, or the child's id.
        pub of: u8,
        /// The first byte's offset.
        pub start: U32,
        /// The offset after the last.
        pub end: U32,
    }

    /// An attestable region, made of whole frames.
    pub struct Region {
        /// Where the target domain sees it.
        pub start: U64,
        /// Its length.
        pub size: U64,
        /// Where the reader of this manifest sees it.
        pub window: U64,
        /// The size of its frames.
        pub frame_size: U32,
        /// The number of its first frame. Frames are numbered through all regions.
        pub first_frame: U32,
        /// Bit `n` is set if the child with id `n` can write it.
        pub writers: U64,
        /// Likewise, the children that `atomic` suspends: its writers and its owner.
        pub users: U64,
    }

    /// For the fault handler: what it can lock.
    pub struct Locks {
        /// The attestable regions, by number.
        pub regions: List<Region, MAX_REGIONS>,
        /// Every writable mapping of one.
        pub writers: List<Writer, MAX_WRITERS>,
        /// Bit `n` is set if any domain can run some of region `n`.
        pub executable: U128,
        /// A [`Policy`].
        pub policy: u8,
        /// The frames to lock, or pages to copy, in one call.
        pub slice: u8,
        /// One if the writers' mappings start empty, and the fault handler must make them.
        pub start_unmapped: u8,
    }

    /// A writable mapping of an attestable region.
    pub struct Writer {
        /// The id of the child that has it.
        pub child: u8,
        /// The region's number.
        pub region: u8,
        /// One if the mapping is executable too.
        pub executable: u8,
        /// Where the child sees the region.
        pub start: U64,
        /// Where the capabilities for this mapping's frames start in the frame table.
        pub first_capability: U32,
    }

    /// For the fault handler: the domains that it looks after.
    pub struct Supervision {
        /// Its children, and the other domains whose crashes it records.
        pub children: List<Child, MAX_CHILDREN>,
        /// Their attestable memory.
        pub locks: Locks,
        /// The attested bytes among their data, which a restart leaves alone.
        pub kept: List<Span, MAX_SPANS>,
        /// The pages of their data that hold both tracked symbols and variables.
        pub shared_pages: SharedPages,
        /// For each voter, the id under which its domain's crashes are recorded.
        pub replicated: List<u8, MAX_VOTERS>,
        /// Where it sees the word `hydra_health` of each domain that must report its health.
        pub health_words: List<U64, MAX_CHILDREN>,
    }

    /// A supervised domain, and how to start it afresh.
    pub struct Child {
        /// Its Microkit id if it is a child of the fault handler, and else one that no child has.
        pub id: U64,
        /// Where it sees the routine that it runs before its first instruction, after a restart.
        pub restart_routine: U64,
        /// Its first instruction.
        pub entry: U64,
        /// Its first stack pointer.
        pub stack_top: U64,
        /// Where the fault handler sees its data, stack and IPC buffer, one after another.
        pub state: U64,
        /// Their length in pages. Zero for a domain that stays down after a crash.
        pub state_pages: U64,
        /// Where the fault handler sees the initial bytes of the data.
        pub initial: U64,
        /// Their length in pages. The rest of the state starts as zeros.
        pub initial_pages: U64,
        /// One if it can run some of its data.
        pub executable: u8,
        /// A [`Parent`].
        pub parent: u8,
        /// One if the fault handler holds its thread.
        pub has_thread: u8,
    }

    /// For the driver: what it needs of `board.toml`.
    pub struct Hardware {
        /// The physical address of the buffers that devices reach by DMA.
        pub dma: U32,
        /// Likewise for the network card's descriptors.
        pub descriptors: U32,
        /// The first of the boot counter's two sectors.
        pub counter_sector: U32,
        /// The first sector that the recovery domain may reach, and how many.
        pub recovery_sectors: [U32; 2],
        /// Likewise for the vault.
        pub vault_sectors: [U32; 2],
        /// The PHY's address on the MDIO bus.
        pub phy: u8,
    }

    /// For the copier and net, where they are a client of an sDDF system's network.
    pub struct SharedNic {
        /// The capacity of the queues to and from the receive virtualiser.
        pub receive_buffers: U16,
        /// One if the card fills in checksums, and needs their fields to be zero.
        pub fills_checksums: u8,
    }

    /// For the console.
    pub struct Labels {
        /// The supervised domains' names, by id.
        pub children: [List<u8, LABEL_BYTES>; MAX_CHILDREN],
        /// Printed once the device is ready.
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
    /// The parts of `spans` that lie in these offsets of `of`, counted from the first of them.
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
    /// Its length in small pages.
    pub fn pages(&self) -> usize {
        self.size.get() as usize / PAGE
    }

    /// The numbers of its frames.
    pub fn frames(&self) -> Range<usize> {
        let first = self.first_frame.get() as usize;
        first..first + self.size.get() as usize / self.frame_size()
    }
}

/// Who deals with a domain's fault, once the fault handler has recorded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Parent {
    /// The fault handler itself does.
    FaultHandler,
    /// Microkit's monitor prints it.
    Monitor,
    /// One of the application's domains does.
    Application,
    /// The domain is replicated, and its voter has dealt with it already.
    Voter,
}

/// The capabilities in the fault handler's table for a domain that has another parent.
#[derive(Clone, Copy)]
pub enum WatchSlot {
    /// The domain's thread.
    Thread,
    /// The fault endpoint that leads to the domain's parent.
    ParentEndpoint,
    /// The fault endpoint that leads to the fault handler.
    OwnEndpoint,
    /// The domain's root CNode.
    CSpace,
    /// The domain's address space.
    VSpace,
}

impl WatchSlot {
    /// The first index that is not for a frame.
    pub const FIRST: u32 = 0xfe00;

    /// How many there are for one domain.
    pub const COUNT: u32 = 5;

    /// The index in the table of this capability for the domain with this id.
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
    /// The measurement gives way.
    Abort,
    /// The writer is stopped, as if it had crashed.
    Stop,
}

impl Policy {
    /// Every policy with its name, in order of code.
    pub const ALL: [(Self, &str); 3] =
        [(Self::Stall, "stall"), (Self::Abort, "abort"), (Self::Stop, "stop")];
}
