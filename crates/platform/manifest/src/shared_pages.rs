//! Describes the pages in which tracked symbols lie among ordinary variables. `hydra-locking`'s
//! `Stores` explains how the variables are written.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{List, MAX_CHILDREN, MAX_SPANS, Span};

pub const MAX_SHARED_PAGES: usize = 256;

/// The length of one stub: a store, room for one more instruction, and a trap.
pub const STUB_BYTES: u64 = 12;

hydra_layout::layouts! {
    /// The pages that the fault handler opens for one store at a time.
    pub struct SharedPages {
        pub pages: List<SharedPage, MAX_SHARED_PAGES>,
        /// The measured bytes of each page, in order of page. `of` is the page's index in `pages`.
        pub measured: List<Span, { MAX_SPANS + MAX_SHARED_PAGES }>,
        /// For each child's id, the index and the count of its entries in the table of [`Store`]s.
        pub stores: [[U32; 2]; MAX_CHILDREN],
        /// The address in each child of the stub for its first [`Store`]. The other stubs follow.
        pub first_stub: U64,
    }

    /// A page of a program's data that has both measured and unmeasured bytes.
    pub struct SharedPage {
        pub child: u8,
        pub region: u8,
        pub index: U32,
        /// The range, start and end, of the page's entries in [`SharedPages::measured`].
        pub measured: [U16; 2],
    }
}

/// An instruction of a child's program that can write memory. A child's are sorted by address.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Store {
    pub pc: u32,
    pub next: u32,
}
