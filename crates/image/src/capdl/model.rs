//! Objects and capabilities, as both the archive and the JSON listing give them.

use std::collections::BTreeMap;

use serde::Deserialize;

/// An object's index in the spec.
pub type ObjectId = usize;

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

/// Fields that a kind lacks are zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: Kind,
    /// Of a CNode or a frame.
    pub size_bits: u8,
    /// Of a page table. Level 3 maps small pages.
    pub level: u8,
    pub slots: BTreeMap<u32, Cap>,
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

/// How a thread starts.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub ip: u64,
    pub sp: u64,
    pub ipc_buffer_addr: u64,
}
