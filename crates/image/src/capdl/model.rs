//! Objects and capabilities, as both the archive and the JSON listing give them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

/// An object's index in the spec.
pub type ObjectId = usize;

/// Slots with a fixed meaning.
pub mod slot {
    // In a TCB.
    pub const CSPACE: u32 = 0;
    pub const VSPACE: u32 = 1;
    pub const FAULT_ENDPOINT: u32 = 5;
    pub const SCHEDULING_CONTEXT: u32 = 6;
    pub const NOTIFICATION: u32 = 8;

    /// Among a domain's Microkit slots, the one that it receives on.
    pub const INPUT: u32 = 1;
    /// Among those, a copy of its fault endpoint.
    pub const FAULT_COPY: u32 = 2;
}

/// The kinds that an AArch64 system can have. The discriminant is the tag in the archive, for an
/// object and for a capability to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Kind {
    Endpoint = 1,
    Notification = 2,
    CNode = 3,
    Tcb = 4,
    VCpu = 6,
    Frame = 7,
    PageTable = 8,
    #[serde(alias = "ArmIrqHandler")]
    ArmIrq = 12,
    SchedContext = 17,
    Reply = 18,
    ArmSmc = 19,
}

impl Kind {
    pub fn from_tag(tag: u8) -> Option<Self> {
        use Kind::*;
        [
            Endpoint,
            Notification,
            CNode,
            Tcb,
            VCpu,
            Frame,
            PageTable,
            ArmIrq,
            SchedContext,
            Reply,
            ArmSmc,
        ]
        .into_iter()
        .find(|kind| *kind as u8 == tag)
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

/// Fields that a kind lacks are zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: Kind,
    /// Of a CNode or a frame.
    pub size_bits: u8,
    /// Of a page table. Level 3 maps small pages.
    pub level: u8,
    pub slots: BTreeMap<u32, Cap>,
    /// Of a frame whose address the description gives.
    pub physical: Option<u64>,
    pub extra: Extra,
}

impl Object {
    pub fn new(kind: Kind) -> Self {
        let (slots, extra) = Default::default();
        Self { kind, size_bits: 0, level: 0, slots, physical: None, extra }
    }

    /// A frame's bytes.
    pub fn size(&self) -> u64 {
        1_u64.unbounded_shl(self.size_bits.into())
    }

    /// The address bits that one slot of a page table spans.
    pub fn span_bits(&self) -> u8 {
        12 + 9 * 3_u8.saturating_sub(self.level)
    }
}

/// Fields that a kind lacks are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cap {
    pub kind: Kind,
    pub object: ObjectId,
    pub rights: Rights,
    /// A badge, or a CNode's guard.
    pub word: u64,
    pub guard_size: u8,
    pub cached: bool,
    pub executable: bool,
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

/// How a thread starts and is scheduled, or a scheduling context's microseconds.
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
    /// Its part of a domain schedule.
    #[serde(rename = "domain")]
    pub partition: Option<u8>,
    pub budget: u64,
    pub period: u64,
}
