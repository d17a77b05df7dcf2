//! Defines the objects and capabilities that an image's spec is read into.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use crate::arch::{Architecture, CapdlKind};

/// An object's index in the spec.
pub type ObjectId = usize;

/// Microkit takes a message with this bit in its badge for a child's fault.
pub const FAULT_BADGE: u64 = 1 << 62;

/// Slots with a fixed meaning.
pub mod slot {
    // The first five are slots of a TCB.
    pub const CSPACE: u32 = 0;
    pub const VSPACE: u32 = 1;
    pub const FAULT_ENDPOINT: u32 = 5;
    pub const SCHEDULING_CONTEXT: u32 = 6;
    pub const NOTIFICATION: u32 = 8;

    // The rest are among a domain's Microkit slots.
    /// The endpoint or the notification that the domain receives on.
    pub const INPUT: u32 = 1;
    /// A copy of the domain's fault endpoint.
    pub const FAULT_COPY: u32 = 2;
    pub const OWN_VSPACE: u32 = 3;
    pub const REPLY: u32 = 4;
    /// The slots for channel zero. Those for the other channels follow.
    pub const FIRST_NOTIFICATION: u32 = 10;
    pub const FIRST_ENDPOINT: u32 = 74;
}

/// A kind of object, and of the capabilities to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    Endpoint,
    Notification,
    CNode,
    Tcb,
    VCpu,
    #[default]
    Frame,
    PageTable,
    Interrupt,
    SchedContext,
    Reply,
    /// The right to call the firmware.
    Firmware,
}

impl Kind {
    pub fn carries_messages(self) -> bool {
        matches!(self, Self::Endpoint | Self::Notification)
    }

    /// Yields each kind, with its tag in the archive and its name in the listing.
    fn all(architecture: Architecture) -> impl Iterator<Item = (Self, CapdlKind)> {
        let kinds = [
            (Self::Frame, (7, "Frame")),
            (Self::Endpoint, (1, "Endpoint")),
            (Self::Notification, (2, "Notification")),
            (Self::CNode, (3, "CNode")),
            (Self::Tcb, (4, "Tcb")),
            (Self::VCpu, (6, "VCpu")),
            (Self::PageTable, (8, "PageTable")),
            (Self::SchedContext, (17, "SchedContext")),
            (Self::Reply, (18, "Reply")),
            (Self::Interrupt, architecture.interrupt_kind()),
        ];
        kinds.into_iter().chain(architecture.firmware_kind().map(|own| (Self::Firmware, own)))
    }

    pub fn from_tag(tag: u8, architecture: Architecture) -> Option<Self> {
        Self::all(architecture).find(|(_, (own, _))| *own == tag).map(|(kind, _)| kind)
    }

    /// Looks up a name of the listing, which adds `Handler` for a capability to an interrupt.
    #[cfg(test)]
    pub fn from_name(name: &str, architecture: Architecture) -> Option<Self> {
        let name = name.trim_end_matches("Handler");
        Self::all(architecture).find(|(_, (_, own))| *own == name).map(|(kind, _)| kind)
    }

    pub fn tag(self, architecture: Architecture) -> u8 {
        let found = Self::all(architecture).find(|(kind, _)| *kind == self);
        found.map(|(_, (tag, _))| tag).expect("it was read from an image of this architecture")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Endpoint => "endpoint",
            Self::Notification => "notification",
            Self::Tcb => "TCB",
            Self::PageTable => "VSpace",
            Self::SchedContext => "scheduling context",
            other => return write!(f, "{other:?}"),
        })
    }
}

/// A kernel object. Fields that its kind lacks are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    pub kind: Kind,
    /// The base-2 logarithm of a CNode's slots or a frame's bytes.
    pub size_bits: u8,
    /// The address bits that one slot of a page table spans.
    pub span_bits: u8,
    pub slots: BTreeMap<u32, Cap>,
    /// A frame's physical address, if the description gives one.
    pub physical: Option<u64>,
    pub extra: Extra,
}

impl Object {
    pub fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Returns a frame's size in bytes.
    pub fn size(&self) -> u64 {
        1_u64.unbounded_shl(self.size_bits.into())
    }
}

/// A capability. Fields that its kind lacks are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cap {
    pub kind: Kind,
    pub object: ObjectId,
    pub rights: Rights,
    /// A badge, or a CNode's guard.
    pub word: u64,
    pub guard_size: u8,
    pub cached: bool,
    pub executable: bool,
    /// Whether the boot code skips this mapping, for the domain's parent to make it read-only.
    pub deferred: bool,
}

impl Cap {
    pub fn new(kind: Kind, object: ObjectId) -> Self {
        Self { kind, object, ..Self::default() }
    }
}

/// On an endpoint or a notification, `read` is the right to receive and `write` to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
    pub grant: bool,
    pub grant_reply: bool,
}

/// A page table's entry for a frame.
#[derive(Clone, Copy)]
pub struct Mapping {
    pub(super) table: ObjectId,
    pub(super) slot: u32,
    pub cap: Cap,
    pub size: u64,
}

/// How a thread starts and is scheduled, or a scheduling context's times in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Extra {
    pub ip: u64,
    pub sp: u64,
    pub ipc_buffer_addr: u64,
    #[serde(rename = "prio")]
    pub priority: u8,
    #[serde(rename = "affinity")]
    pub core: u64,
    /// The thread's part of a domain schedule. seL4 calls it a domain, a word that is taken here.
    #[serde(rename = "domain")]
    pub partition: Option<u8>,
    pub budget: u64,
    pub period: u64,
}
