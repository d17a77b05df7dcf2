//! Pages in which tracked symbols lie among ordinary variables, and the means to write the variables.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{List, MAX_CHILDREN, MAX_SPANS, Span};

/// The most pages that hold both tracked symbols and variables.
pub const MAX_SHARED_PAGES: usize = 256;

/// The length of one stub: a store, room for one more instruction, and a trap.
pub const STUB_BYTES: u64 = 12;

hydra_layout::layouts! {
    /// For the fault handler: the pages that it opens for one store at a time.
    pub struct SharedPages {
        /// The pages, by number.
        pub pages: List<SharedPage, MAX_SHARED_PAGES>,
        /// The measured bytes of each page. `of` is the page's number, and the order is by page.
        pub measured: List<Span, { MAX_SPANS + MAX_SHARED_PAGES }>,
        /// For each child's id, the first of its entries in the table of [`Store`]s, and their count.
        pub stores: [[U32; 2]; MAX_CHILDREN],
        /// Where each child sees the stub for its first [`Store`]. The others follow in order.
        pub first_stub: U64,
    }

    /// A page of a program's data that has both measured and unmeasured bytes.
    pub struct SharedPage {
        /// The id of the child whose program has the page.
        pub child: u8,
        /// The number of the region that the page is in.
        pub region: u8,
        /// The page's index in that region.
        pub index: U32,
        /// The first of the page's entries in [`SharedPages::measured`], and the one after its last.
        pub measured: [U16; 2],
    }
}

/// An instruction of a child's program that can write memory. A child's are sorted by address.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Store {
    /// The instruction's address.
    pub pc: u32,
    /// The address of the instruction that follows it.
    pub next: u32,
}
