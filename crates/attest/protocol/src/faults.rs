//! What the voter of a replicated domain has found since boot.

use zerocopy::big_endian::{U32, U64, U128};

use crate::Health;

/// The verb of an order that asks for one voter's [`Faults`]. Its argument is the voter's number.
pub const FAULTS_OPCODE: u8 = 31;

/// The most replicated domains in an image. Each has a voter.
pub const MAX_VOTERS: usize = 8;

/// The most copies of one.
pub const MAX_COPIES: usize = 3;

hydra_layout::layouts! {
    derive(Debug, Default, PartialEq, Eq, Hash);

    /// One voter's record.
    pub struct Faults {
        /// How many divergences there were.
        pub count: U32,
        /// How often measured memory was put back.
        pub changes: U32,
        /// How often the domain was started afresh.
        pub restarts: U32,
        /// The copies that vote now. With none, the domain is stopped.
        pub serving: u8,
        /// Zero.
        pub reserved: [u8; 3],
        /// Bit `n` is set if some of region `n` was put back.
        pub changed_regions: U128,
        /// The latest divergences, in no order.
        pub latest: [Divergence; 6],
        /// For each copy, the latest in its measured memory. No number of others pushes these out.
        pub changed: [Divergence; MAX_COPIES],
    }

    /// One time that the copies did not agree. All zeros means none.
    pub struct Divergence {
        /// It counts from one.
        pub number: U32,
        /// The odd copy, from one, or zero if nothing tells which it is.
        pub copy: u8,
        /// A [`Symptom`].
        pub symptom: u8,
        /// A [`Remedy`].
        pub remedy: u8,
        /// One if the copy's measured memory had changed.
        pub is_measured: u8,
        /// Where the copy differed, or else where it crashed or hung, or else zero.
        pub address: U64,
        /// When, by the device's clock.
        pub time_ns: U64,
    }
}

codes! {
    /// How a divergence showed.
    Symptom {
        /// A reply, a notification or a call differed, or the copy went another way.
        Behaviour = 1, "behaviour";
        /// What it wrote to shared memory differed.
        Output = 2, "output";
        Crash = 3, "crash";
        Hang = 4, "hang";
        /// A comparison found it, before it had any effect.
        Memory = 5, "memory";
        /// Likewise.
        Registers = 6, "registers";
        /// The voter's own state was damaged.
        Voter = 7, "voter";
        /// The copies crashed alike, which points at the software.
        CommonCrash = 8, "common-crash";
    }
}

codes! {
    /// What was done about a divergence.
    Remedy {
        /// The copy is being rebuilt, and the others serve.
        Rebuilding = 1, "rebuilding";
        Repaired = 2, "repaired";
        /// There was no majority, and the domain was started afresh.
        Restarted = 3, "restarted";
        /// There was none, and it is silent until the next boot.
        Stopped = 4, "stopped";
    }
}

/// The voters' counts, which travel in what the first release left reserved.
impl Health {
    /// The divergences in this boot.
    pub fn divergences(&self) -> u32 {
        let [a, b, c, d, ..] = self.reserved;
        u32::from_be_bytes([a, b, c, d])
    }

    /// How often a voter has put measured memory back. It stops at its maximum.
    pub fn changes(&self) -> u16 {
        let [.., a, b] = self.reserved;
        u16::from_be_bytes([a, b])
    }

    /// The same, with one more voter's counts.
    pub fn adding(mut self, faults: &Faults) -> Self {
        let changes = faults.changes.get().try_into().unwrap_or(u16::MAX);
        let [a, b, c, d] = self.divergences().saturating_add(faults.count.get()).to_be_bytes();
        let [e, f] = self.changes().saturating_add(changes).to_be_bytes();
        self.reserved = [a, b, c, d, e, f];
        self
    }
}
