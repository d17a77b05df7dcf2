//! The message bodies, laid out exactly as on the wire.
//!
//! The fields `platform`, `mac`, `lock`, `status` and `cause` hold the codes of
//! [`crate::Platform`], [`crate::Algorithm`], [`crate::Lock`], [`crate::Status`] and
//! [`crate::RefusalCause`].
//!
//! Every `reserved` and `padding` field is sent as zeros. Padding makes a message as long as its
//! reply, so that replaying the message amplifies nothing.

use zerocopy::big_endian::{U32, U64};

use crate::{BootId, LiveSummary, Output, Tag};

/// A verifier's random challenge.
pub type Nonce = [u8; 16];

/// Names a reference, and the images built with it.
pub type ReleaseId = [u8; 16];

/// The most children that a node of a region's hash tree has.
pub const ARITY: usize = 16;

hydra_layout::layouts! {
    derive(Debug, PartialEq, Eq, Hash);

    /// Verifier to device: asks for the boot id and the time.
    pub struct Hello {
        /// The challenge that the welcome repeats.
        pub nonce: Nonce,
        pub padding: [u8; size_of::<Welcome>() - size_of::<Nonce>()],
    }

    /// Device to verifier: answers a hello.
    pub struct Welcome {
        pub platform: u8,
        /// Zero, or the [`crate::RefusalCause`] for which the device serves no request at all.
        pub cause: u8,
        /// A set of bits, of which only [`crate::SHORT_FORMS`] has a meaning.
        pub features: u8,
        pub reserved: [u8; 1],
        pub nonce: Nonce,
        pub boot_id: BootId,
        /// The device's time, for use as a request's timestamp.
        pub now_ns: U64,
        pub oldest_ns: U64,
        /// The release that the device was booted with.
        pub release: ReleaseId,
    }

    /// Verifier to device: asks for a measurement. [`crate::Query`] is the parsed form.
    pub struct Request {
        pub mac: u8,
        pub lock: u8,
        /// Whether `selection` is a set of regions or a range.
        pub scope: u8,
        /// The region that a range lies in.
        pub region: u8,
        /// The device's time, from a welcome.
        pub timestamp_ns: U64,
        pub boot_id: BootId,
        /// Makes the request, and so its measurement, unpredictable.
        pub nonce: Nonce,
        /// The set of regions, high word first, or the range's start and end addresses.
        pub selection: [U64; 2],
        pub hold_ms: U32,
        /// For `adaptive`, how many frames to measure before locking the rest.
        pub pivot: U32,
        /// For an incremental attestation, the age of digests at which a region needs a full pass.
        pub max_age_s: U32,
        /// Bit 0 shuffles the pages, and bit 1 makes the measurement incremental.
        pub options: u8,
        /// A device refuses anything but zeros here, so that it ignores no unknown option.
        pub reserved: [u8; 11],
    }

    /// Device to verifier: the result of a measurement.
    pub struct Report {
        pub platform: u8,
        pub mac: u8,
        pub lock: u8,
        pub live_state: LiveSummary,
        /// The tag of the request that this answers.
        pub request: Tag,
        /// The MAC over the request and the memory.
        pub measurement: Output,
        /// The number of this attestation in this boot, counted from one.
        pub attestation_number: U64,
        pub bytes: U64,
        /// The time from receiving the request to finishing this report.
        pub device_time_ns: U64,
        pub health: Health,
        /// When the measurement equalled memory, and what that cost the writers.
        pub consistency: Consistency,
        /// For an incremental attestation, the age of the oldest digest that it used.
        pub digest_age_ns: U64,
        /// For an incremental attestation, the number of the latest one that found a write.
        pub last_written: U64,
    }

    /// What a mechanism achieved.
    #[derive(Default)]
    pub struct Consistency {
        pub status: u8,
        pub reserved: [u8; 3],
        /// How many writes ran into a lock.
        pub trapped: U32,
        pub longest_stall_ns: U64,
        /// When the measurement equalled memory. Only `copy-writeback` has a second interval.
        pub intervals: [Interval; 2],
    }

    /// An inclusive interval of the device's time. All zeros means none.
    #[derive(Default)]
    pub struct Interval {
        pub from_ns: U64,
        pub until_ns: U64,
    }

    /// Verifier to device: ends a hold.
    pub struct Unlock {
        /// The tag of the request whose locks are held.
        pub request: Tag,
        pub padding: [u8; size_of::<Unlocked>() - size_of::<Tag>()],
    }

    /// Device to verifier: the hold is over.
    pub struct Unlocked {
        /// The tag of the unlock that this answers.
        pub unlock: Tag,
        /// The report's consistency, extended to the end of the hold.
        pub consistency: Consistency,
    }

    /// Verifier to device: asks for up to [`ARITY`] sibling nodes of a region's hash tree.
    pub struct Inspect {
        pub region: u8,
        /// The nodes' level. Pages are at zero.
        pub level: u8,
        pub reserved: [u8; 2],
        /// The index of the nodes' parent in the level above.
        pub parent: U32,
        /// Binds the reply to this message.
        pub nonce: Nonce,
        pub padding: [u8; size_of::<Nodes>() - 24],
    }

    /// Device to verifier: answers an inspect.
    pub struct Nodes {
        /// The tag of the inspect that this answers.
        pub inspect: Tag,
        pub boot_id: BootId,
        /// The device's time. It goes into the fingerprints, so no two replies can be compared.
        pub now_ns: U64,
        /// The sibling nodes. A node that does not exist is all zeros.
        pub nodes: [NodeSummary; ARITY],
    }

    /// A node of a hash tree, as it may be shown on the network.
    #[derive(Default)]
    pub struct NodeSummary {
        /// A keyed function of the node's digest.
        pub fingerprint: [u8; 8],
        /// The number of the latest attestation that found a page below the node written.
        pub written: U64,
    }

    /// The crashes of supervised domains in this boot.
    #[derive(Default)]
    pub struct Health {
        pub crashes: U32,
        pub restarts: U32,
        /// Bit `n` is set if the domain with id `n` has crashed.
        pub crashed: U64,
        pub last_domain: u8,
        /// The [`crate::Fault`] of the last crash, or zero if nothing has crashed.
        pub last_fault: u8,
        /// Holds [`Self::divergences`] and [`Self::changes`], or zeros if no domain is replicated.
        pub reserved: [u8; 6],
    }

    /// Device to verifier: an authentic request will not be served.
    pub struct Refusal {
        pub platform: u8,
        pub cause: u8,
        pub reserved: [u8; 2],
        /// The tag of the request or unlock that this answers.
        pub request: Tag,
    }
}

impl Hello {
    pub const fn new(nonce: Nonce) -> Self {
        Self { nonce, padding: [0; _] }
    }
}
