//! The inspector's tables, which say what each domain's live state may be, and its calls.
//!
//! `hydra-analysis` derives the tables from a program. `docs/design/live-state.md` gives the rules.

use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most pages of a stack that the fault handler copies for the inspector. Frames that lie
/// further up are not checked.
pub const COPIED_STACK_PAGES: usize = 32;

/// The most code pointers in one domain's untyped memory that the inspector keeps track of.
pub const MOST_KNOWN_POINTERS: usize = 256;

/// Declares aligned records. The inspector reads these at every step, and on a target with strict
/// alignment an unaligned field costs an instruction for each byte.
macro_rules! records {
    ($($item:item)+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        $item
    )+};
}

records! {
    /// A run of entries in one of a domain's tables.
    pub struct Slice {
        pub first: u32,
        pub count: u32,
    }

    /// The values from `low` to `high`, both included.
    pub struct Interval {
        pub low: u64,
        pub high: u64,
    }

    /// The facts about one inspected domain that are not in a table.
    pub struct Target {
        /// The attestable regions of the domain's program.
        pub regions: U128,
        /// The stack pointers that the domain may have. The thread starts with the highest.
        pub stack: Interval,
        /// The addresses that the domain can run.
        pub code: Interval,
        /// The items that stand for the program's variables. Their offsets are addresses.
        pub roots: Slice,
        /// The bytes of the inspector's memory that hold the copies for [`Item::CONSTANT`].
        pub constants: Slice,
        /// The fault handler's id for the domain.
        pub id: u8,
        pub has_thread: u8,
        /// Whether the thread keeps to its own stack, so that the stack can be checked.
        pub checks_stack: u8,
        /// Whether the thread can run while the fault handler copies its stack.
        pub is_concurrent: u8,
        /// Whether the domain's parent can restart it without emptying its stack.
        pub may_start_deeper: u8,
        pub _padding: [u8; 3],
    }

    /// Describes the instructions from `start` up to the next row's.
    pub struct Row {
        pub start: u64,
        /// The number of the function that has the instructions.
        pub function: u32,
        /// The distance from the register that `base` names up to the canonical frame address
        /// (CFA), which is the stack pointer with which the function was entered.
        pub frame_size: u32,
        /// How far below the CFA the return address lies, or [`Row::IN_REGISTER`] or [`Row::LOST`].
        pub return_address: u32,
        /// Where the caller's frame pointer lies, in the same form.
        pub frame_pointer: u32,
        pub base: u32,
        pub flags: u32,
    }

    /// A call instruction.
    pub struct Call {
        pub return_address: u64,
        /// The intervals with the numbers of the functions that can run directly under this call:
        /// its target, and whatever that leads to by tail calls.
        pub callees: Slice,
        /// Whether each function with [`Row::INDIRECT`] can do so too.
        pub is_indirect: u32,
        /// Whether the event loop makes this call, which shows that `init` has returned.
        pub is_after_init: u32,
    }

    /// A part of an object that is checked, or that leads to parts that are.
    pub struct Item {
        /// The distance from the start of the object.
        pub offset: u64,
        /// For a value, what it is in the program's file. For an array, the number of elements. For
        /// a pointer to a slice, the offset of the length. For a constant, the offset of its copy.
        pub operand: u64,
        /// The intervals in which a code pointer, a value or a variant's tag must lie.
        pub values: Slice,
        /// The items of an array's element, of a pointer's target or of a variant.
        pub items: Slice,
        /// The size of the value, the constant, the tag, the element or the pointer's target.
        pub size: u32,
        pub kind: u16,
        pub flags: u16,
    }

    /// Untyped memory from which the program allocates objects.
    pub struct Pool {
        pub start: u64,
        pub end: u64,
        /// The size of each object if all have one type, and otherwise zero.
        pub stride: u64,
    }

    /// A run of the domain's writable pages that the inspector can read.
    pub struct Area {
        pub start: u64,
        pub size: u64,
        /// The address of the first page in the inspector.
        pub window: u64,
    }
}

impl Row {
    // The values of `base`.
    /// The domain cannot run these addresses, or they are none of its program's.
    pub const UNCHECKED: u32 = 0;
    /// The frame could not be derived from the instructions, so unwinding ends here.
    pub const UNKNOWN_FRAME: u32 = 1;
    pub const FROM_STACK_POINTER: u32 = 2;
    pub const FROM_FRAME_POINTER: u32 = 3;

    // The places of a saved register that are no distances.
    pub const IN_REGISTER: u32 = 0;
    pub const LOST: u32 = u32::MAX;

    // The bits of `flags`.
    /// No path leads here from the entry point.
    pub const UNREACHABLE: u32 = 1 << 0;
    /// The function can be the outermost of the thread.
    pub const OUTERMOST: u32 = 1 << 1;
    /// An indirect call can lead to the function.
    pub const INDIRECT: u32 = 1 << 2;
    pub const SYSTEM_CALL: u32 = 1 << 3;
    /// Only a failed check of the stack protector leads here.
    pub const STACK_PROTECTOR: u32 = 1 << 4;
    /// Only a failed control-flow check of the compiler's leads here.
    pub const CONTROL_FLOW_CHECK: u32 = 1 << 5;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

impl Item {
    // The values of `kind`.
    /// A pointer to a function, or to a table of functions.
    pub const CODE_POINTER: u16 = 0;
    pub const ARRAY: u16 = 1;
    pub const POINTER: u16 = 2;
    /// The fields that an enum has while its tag lies in `values`. They count from the same start.
    pub const VARIANT: u16 = 3;
    /// A number that a rule of the user's keeps within `values`.
    pub const VALUE: u16 = 4;
    /// Bytes that, by a rule of the user's, do not change once `init` has returned.
    pub const CONSTANT: u16 = 5;

    // The bits of `flags`, for a pointer.
    /// The language guarantees that the pointer leads to a live object of its type.
    pub const VALID: u16 = 1 << 0;
    /// The user guarantees the same of this pointer, and of all that it leads to.
    pub const FOLLOWED: u16 = 1 << 1;
    pub const SLICE: u16 = 1 << 2;

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

impl Slice {
    pub fn range(self) -> core::ops::Range<usize> {
        self.first as usize..self.first as usize + self.count as usize
    }
}

impl Interval {
    pub const fn point(value: u64) -> Self {
        Self { low: value, high: value }
    }

    pub fn contains(&self, value: u64) -> bool {
        (self.low..=self.high).contains(&value)
    }
}

/// All that the inspector knows of one domain. Each table but `items` is in order of address.
#[derive(Clone, Copy)]
pub struct Tables<'a> {
    pub target: &'a Target,
    pub rows: &'a [Row],
    pub calls: &'a [Call],
    pub items: &'a [Item],
    /// The intervals of one [`Slice`] ascend, and do not overlap.
    pub intervals: &'a [Interval],
    pub pools: &'a [Pool],
    pub areas: &'a [Area],
}

impl<'a> Tables<'a> {
    /// Passes the bytes of the tables to `write`, in the form that [`Self::all`] reads.
    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        for table in [
            self.target.as_bytes(),
            self.rows.as_bytes(),
            self.calls.as_bytes(),
            self.items.as_bytes(),
            self.intervals.as_bytes(),
            self.pools.as_bytes(),
            self.areas.as_bytes(),
        ] {
            write((table.len() as u64).as_bytes());
            write(table);
        }
    }

    /// Yields the tables of each domain. `bytes` must be aligned to eight, and may end with zeros.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        fn take<'a, T: FromBytes + Immutable>(bytes: &mut &'a [u8]) -> Option<&'a [T]> {
            let (length, rest) = u64::ref_from_prefix(bytes).ok()?;
            let (table, rest) = rest.split_at_checked(*length as usize)?;
            *bytes = rest;
            <[T]>::ref_from_bytes(table).ok()
        }
        core::iter::from_fn(move || {
            Some(Self {
                target: take(&mut bytes)?.first()?,
                rows: take(&mut bytes)?,
                calls: take(&mut bytes)?,
                items: take(&mut bytes)?,
                intervals: take(&mut bytes)?,
                pools: take(&mut bytes)?,
                areas: take(&mut bytes)?,
            })
        })
    }

    /// Returns whether `value` lies in one of the intervals of `set`.
    #[inline]
    pub fn is_in(&self, set: Slice, value: u64) -> bool {
        let set = &self.intervals[set.range()];
        set.get(set.partition_point(|interval| interval.high < value))
            .is_some_and(|interval| interval.low <= value)
    }
}

hydra_layout::layouts! {
    /// Where the fault handler sees the stack of a thread that the inspector checks.
    pub struct InspectedThread {
        pub id: u8,
        /// The lowest address of the stack, in its own domain.
        pub bottom: U64,
        pub pages: U32,
        pub window: U64,
        pub is_concurrent: u8,
    }

    /// Fault handler to inspector: a thread at one instant. With it goes a copy of the stack, which
    /// starts with the page that the stack pointer is in.
    #[derive(Default)]
    pub struct Snapshot {
        pub pc: U64,
        pub stack_pointer: U64,
        pub frame_pointer: U64,
        pub link_register: U64,
        /// A sum of all registers, which shows whether the thread has run between two snapshots.
        pub checksum: U32,
        /// How often the fault handler has started the domain afresh.
        pub starts: U32,
        pub crashes: U32,
        pub copied_pages: U16,
        /// Whether the registers were the same before and after the copy.
        pub is_still: u8,
        /// Whether the domain's memory is being rewritten, for a restart or by the recovery domain.
        pub is_restarting: u8,
    }
}

/// The labels of the inspector's calls to the fault handler.
#[derive(Clone, Copy)]
pub enum ThreadCall {
    /// Asks for the [`Snapshot`] of the thread with an id.
    Snapshot = 2,
    /// Asks for the set of ids that have crashed since the last such call. Their restarts wait for
    /// the next such call, so that the inspector sees the state in which they crashed.
    TakeCrashes = 3,
}

/// The labels of attest's calls to the inspector.
#[derive(Clone, Copy)]
pub enum InspectorCall {
    /// Gives the 32 bytes from which the inspector draws the instants of its checks.
    Seed = 2,
    /// Asks for a check of the domains that have any of a set of regions. The reply is the set of
    /// regions whose programs have had an anomaly.
    Check = 3,
    /// Asks for a piece of a domain's anomaly record, by the domain's index and the byte offset.
    Record = 4,
}

impl ThreadCall {
    pub fn from_label(label: u64) -> Option<Self> {
        [Self::Snapshot, Self::TakeCrashes].into_iter().find(|call| *call as u64 == label)
    }
}

impl InspectorCall {
    pub fn from_label(label: u64) -> Option<Self> {
        [Self::Seed, Self::Check, Self::Record].into_iter().find(|call| *call as u64 == label)
    }
}
