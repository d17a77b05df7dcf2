//! The message bodies, laid out exactly as on the wire.

use zerocopy::big_endian::{U32, U64};

use crate::{BootId, Output, Tag};

/// A verifier's random challenge.
pub type Nonce = [u8; 16];

/// Names a reference, and the images built with it.
pub type ReleaseId = [u8; 16];

/// The children of a node in a region's hash tree.
pub const ARITY: usize = 16;

hydra_layout::layouts! {
    derive(Debug, PartialEq, Eq, Hash);

    /// Verifier to device: asks for the boot id and the time.
    pub struct Hello {
        /// Comes back in the welcome.
        pub nonce: Nonce,
        /// Zero. Makes a hello as long as its reply, so that replaying one amplifies nothing.
        pub padding: [u8; size_of::<Welcome>() - size_of::<Nonce>()],
    }

    /// Device to verifier: answers a hello.
    pub struct Welcome {
        /// A [`crate::Platform`].
        pub platform: u8,
        /// Zero, or the [`crate::RefusalCause`] for which the device serves no request at all.
        pub cause: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The hello's.
        pub nonce: Nonce,
        /// The present boot.
        pub boot_id: BootId,
        /// The device's time, for use as a request's timestamp.
        pub now_ns: U64,
        /// The oldest timestamp that is still fresh.
        pub oldest_ns: U64,
        /// The release that the device was booted with.
        pub release: ReleaseId,
    }

    /// Verifier to device: asks for a measurement. [`crate::Query`] is its meaning.
    pub struct Request {
        /// A [`crate::Algorithm`].
        pub mac: u8,
        /// A [`crate::Lock`].
        pub lock: u8,
        /// Whether `selection` is a set of regions or a range.
        pub scope: u8,
        /// The region that a range lies in.
        pub region: u8,
        /// From a welcome.
        pub timestamp_ns: U64,
        /// From a welcome.
        pub boot_id: BootId,
        /// Makes the request, and so its measurement, unpredictable.
        pub nonce: Nonce,
        /// The set or the range.
        pub selection: [U64; 2],
        /// How long the locks may be held after the measurement.
        pub hold_ms: U32,
        /// For `adaptive`, the pages to measure before locking the rest.
        pub pivot: U32,
        /// For an incremental measurement, how old a region's oldest digest may be.
        pub max_age_s: U32,
        /// Bit 0 shuffles the pages, and bit 1 makes the measurement incremental.
        pub options: u8,
        /// Zero. A device refuses anything else, rather than ignore an option it does not know.
        pub reserved: [u8; 11],
    }

    /// Device to verifier: the result of a measurement.
    pub struct Report {
        /// A [`crate::Platform`].
        pub platform: u8,
        /// The [`crate::Algorithm`] used.
        pub mac: u8,
        /// The [`crate::Lock`] used.
        pub lock: u8,
        /// Zero.
        pub reserved: u8,
        /// The tag of the request that this answers.
        pub request: Tag,
        /// The MAC over the request and the memory.
        pub measurement: Output,
        /// Measurements in this boot, this one included.
        pub sequence: U64,
        /// Bytes of memory read.
        pub bytes: U64,
        /// From taking the request to having this report.
        pub device_time_ns: U64,
        /// Crashes so far.
        pub health: Health,
        /// When the measurement equalled memory, and what that cost the writers.
        pub consistency: Consistency,
        /// If incremental, the age of the oldest digest used.
        pub digest_age_ns: U64,
        /// If incremental, the sequence number of the latest look that found the regions written.
        pub last_written: U64,
    }

    /// What a mechanism achieved.
    #[derive(Default)]
    pub struct Consistency {
        /// A [`crate::Status`].
        pub status: u8,
        /// Zero.
        pub reserved: [u8; 3],
        /// Writes that ran into a lock.
        pub trapped: U32,
        /// The longest that any writer waited.
        pub longest_stall_ns: U64,
        /// When the result equalled memory. Only `copy-writeback` has a second.
        pub intervals: [Interval; 2],
    }

    /// A stretch of the device's time, with both ends. All zeros means none.
    #[derive(Default)]
    pub struct Interval {
        /// Its start.
        pub from_ns: U64,
        /// Its end.
        pub until_ns: U64,
    }

    /// Verifier to device: ends a hold.
    pub struct Unlock {
        /// The tag of the request whose locks are held.
        pub request: Tag,
        /// Zero. Makes this as long as its reply.
        pub padding: [u8; size_of::<Unlocked>() - size_of::<Tag>()],
    }

    /// Device to verifier: the hold is over.
    pub struct Unlocked {
        /// The tag of the unlock that this answers.
        pub unlock: Tag,
        /// As in the report, but up to the end of the hold.
        pub consistency: Consistency,
    }

    /// Verifier to device: asks for up to [`ARITY`] sibling nodes of a region's hash tree.
    pub struct Inspect {
        /// The region's number.
        pub region: u8,
        /// The nodes' level. Pages are at zero.
        pub level: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The index of their parent in its level.
        pub parent: U32,
        /// Binds the reply to this message.
        pub nonce: Nonce,
        /// Zero. Makes this as long as its reply.
        pub padding: [u8; size_of::<Nodes>() - 24],
    }

    /// Device to verifier: answers an inspect.
    pub struct Nodes {
        /// The tag of the inspect that this answers.
        pub inspect: Tag,
        /// The present boot.
        pub boot_id: BootId,
        /// The device's time. It goes into the fingerprints, so no two replies can be compared.
        pub now_ns: U64,
        /// The nodes. Those that do not exist are all zeros.
        pub nodes: [NodeSummary; ARITY],
    }

    /// A node of a hash tree, as it may be shown on the network.
    #[derive(Default)]
    pub struct NodeSummary {
        /// A keyed function of its digest.
        pub fingerprint: [u8; 8],
        /// The sequence number of the latest look that found a page below it written.
        pub written: U64,
    }

    /// The crashes of supervised domains in this boot.
    #[derive(Default)]
    pub struct Health {
        /// How many there were.
        pub crashes: U32,
        /// How many were followed by a restart.
        pub restarts: U32,
        /// Bit `n` is set if the domain with id `n` is among them.
        pub crashed: U64,
        /// The id of the domain that crashed last.
        pub last_domain: u8,
        /// Its [`crate::Fault`], or zero if nothing has crashed.
        pub last_fault: u8,
        /// [`Self::divergences`] and [`Self::changes`]. Zero where no domain is replicated.
        pub reserved: [u8; 6],
    }

    /// Device to verifier: an authentic request will not be served.
    pub struct Refusal {
        /// A [`crate::Platform`].
        pub platform: u8,
        /// A [`crate::RefusalCause`].
        pub cause: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The tag of the request or unlock that this answers.
        pub request: Tag,
    }
}

impl Hello {
    /// A hello with this nonce.
    pub const fn new(nonce: Nonce) -> Self {
        Self { nonce, padding: [0; _] }
    }
}
