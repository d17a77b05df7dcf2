//! Defines the records of the spec as rkyv 0.8 lays them out: by C's rules, and little-endian.
//!
//! The records follow `sel4-capdl-initializer-types` in the version that Microkit 2.3.0 uses. A
//! field that starts with `_` only puts the next in its place. Trailing fields that do not matter
//! are left out, unless the record is an item of a vector.

use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

macro_rules! records {
    ($($item:item)+) => {$(
        #[derive(Clone, Copy, FromBytes)]
        #[repr(C)]
        $item
    )+};
}

records! {
    /// A 64-bit number, with the alignment that it has in the archive.
    #[repr(align(8))]
    pub struct Word(pub U64);

    /// A 32-bit number, with the alignment that it has in the archive.
    #[repr(align(4))]
    pub struct Half(pub U32);

    /// An offset from the pointer's own address.
    #[repr(align(4))]
    pub struct Pointer(pub I32);
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rights {
    pub read: u8,
    pub write: u8,
    pub grant: u8,
    pub grant_reply: u8,
}

// The tags of the variants that matter.
pub const SOME: u8 = 1;
pub const INIT_EMBEDDED: u8 = 1;
pub const CONTENT_DATA: u8 = 0;
pub const DATA_DEFLATED: u8 = 1;

records! {
    /// One variant of an enum, or of an `Option`.
    pub struct Variant<T> {
        pub tag: u8,
        pub value: T,
    }

    pub struct Vector {
        pub first: Pointer,
        pub length: Half,
    }

    /// The root, which is the archive's last record.
    pub struct Spec {
        pub objects: Vector,
        _rest: [Word; 13],
    }

    pub struct NamedObject {
        _name: Variant<Vector>,
        /// Room for a [`Variant`] of any of the objects below.
        pub object: [Word; 6],
    }

    pub struct CNode {
        pub size_bits: u8,
        pub slots: Vector,
    }

    pub struct Tcb {
        pub slots: Vector,
        /// A pointer to a [`TcbExtra`].
        pub extra: Pointer,
    }

    pub struct TcbExtra {
        pub ipc_buffer_addr: Word,
        pub affinity: Word,
        pub priority: u8,
        _max_priority: u8,
        _fpu_disabled: u8,
        _resume: u8,
        pub domain: Variant<u8>,
        pub ip: Word,
        pub sp: Word,
    }

    pub struct Interrupt {
        pub slots: Vector,
    }

    pub struct Frame {
        pub size_bits: u8,
        pub physical: Variant<Word>,
        /// A [`Variant`] that holds either a vector of [`Fill`]s or the index of an embedded frame.
        pub init: [Word; 2],
    }

    pub struct Fill {
        pub start: Word,
        pub end: Word,
        /// The bytes, if the two tags are [`CONTENT_DATA`] and [`DATA_DEFLATED`].
        pub content: Variant<Variant<Vector>>,
        _rest: Word,
    }

    pub struct PageTable {
        _x86_ept: u8,
        _is_root: u8,
        pub level: Variant<u8>,
        pub slots: Vector,
    }

    pub struct SchedContext {
        _size_bits: u8,
        pub period: Word,
        pub budget: Word,
    }

    /// An item of `slots`.
    pub struct Entry {
        pub slot: Half,
        /// Room for a [`Variant`] of any of the capabilities below.
        pub cap: [Word; 4],
    }

    /// A capability of a kind that has no layout of its own below.
    pub struct PlainCap {
        pub object: Half,
    }

    /// A capability to an endpoint or a notification.
    pub struct BadgedCap {
        pub object: Half,
        pub badge: Word,
        pub rights: Rights,
    }

    pub struct CNodeCap {
        pub object: Half,
        pub guard: Word,
        pub guard_size: u8,
    }

    pub struct FrameCap {
        pub object: Half,
        pub rights: Rights,
        pub cached: u8,
        pub executable: u8,
    }
}
