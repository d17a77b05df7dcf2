//! What the inspector has found in the domains' live state: their threads, code pointers and data.

use zerocopy::big_endian::{U32, U64};

/// The opcode that asks for one domain's [`AnomalyRecord`]. Its argument is the domain's index in
/// the reference's list of inspected domains.
pub const ANOMALY_OPCODE: u8 = 29;

hydra_layout::layouts! {
    derive(Debug, Default, PartialEq, Eq, Hash);

    /// The byte of a report that sums up the inspector's records. Up to release 0.1.1 it is zero.
    pub struct LiveSummary(u8);

    /// The first anomaly of one domain since that domain was last started. A restart keeps the
    /// record, until the next anomaly replaces it. All zeros means that there was none.
    pub struct AnomalyRecord {
        /// The anomaly's number in this boot, counted from one over all domains.
        pub number: U32,
        pub kind: u8,
        /// Set to 1 until the domain is restarted.
        pub is_open: u8,
        /// How many steps lead to the field. If they exceed `path`, those in the middle are omitted.
        pub steps: u8,
        pub reserved: u8,
        pub time_ns: U64,
        /// The address of the field or, for a thread, of the frame's instruction.
        pub place: U64,
        /// The offending address, or zero if there is none or the value may be no address.
        pub target: U64,
        /// The way from a variable to the field.
        pub path: [PathStep; 10],
        /// The program counter, and then each return address that follows a call.
        pub stack: [U64; 20],
    }

    /// A member, an element or a pointer on the way to a field.
    pub struct PathStep {
        /// The index of the step's name in the reference.
        pub item: U32,
        pub element: U32,
    }
}

codes! {
    /// What is wrong with a domain's live state.
    AnomalyKind {
        /// The thread runs code to which no path of its program leads.
        ProgramCounter = 1, "program-counter";
        /// The stack pointer or a frame lies outside the stack.
        StackPointer = 2, "stack-pointer";
        /// A return address follows no call that can lead to the frame below it.
        ReturnAddress = 3, "return-address";
        CodePointer = 4, "code-pointer";
        /// A number lies outside the range or the set of its rule.
        Value = 5, "value";
        /// Data has changed, though its rule says that it is constant after `init`.
        Constant = 6, "constant";
        StackProtector = 7, "stack-protector";
        /// A control-flow check that the compiler put in has failed.
        ControlFlowCheck = 8, "control-flow-check";
    }
}

impl AnomalyRecord {
    /// How many of a long path's first steps a record keeps. The rest of `path` has the last steps.
    pub const FIRST_STEPS: usize = 4;
}

impl LiveSummary {
    const COUNT: u8 = 0x3f;
    const AWAITS_INIT: u8 = 0x40;
    const OPEN: u8 = 0x80;

    pub fn new(count: u32, is_open: bool, awaits_init: bool) -> Self {
        let count = count.min(Self::COUNT.into()) as u8;
        Self(count | (u8::from(is_open) * Self::OPEN) | (u8::from(awaits_init) * Self::AWAITS_INIT))
    }

    /// Returns the number of anomalies in this boot, or `None` if the byte cannot hold that.
    pub fn count(self) -> Option<u8> {
        Some(self.0 & Self::COUNT).filter(|count| *count < Self::COUNT)
    }

    /// Returns whether some domain has not been restarted since its anomaly.
    pub fn is_open(self) -> bool {
        self.0 & Self::OPEN != 0
    }

    /// Returns whether some rule is not in force, because its domain has yet to return from `init`.
    pub fn awaits_init(self) -> bool {
        self.0 & Self::AWAITS_INIT != 0
    }
}
