//! The record of what a replicated domain's voter has found since boot.

use zerocopy::big_endian::{U32, U64, U128};

use crate::Health;

/// The opcode that asks for one voter's [`Faults`]. Its argument is the voter's number.
pub const FAULTS_OPCODE: u8 = 31;

/// The most replicated domains in an image. Each has a voter.
pub const MAX_VOTERS: usize = 8;

pub const MAX_COPIES: usize = 3;

hydra_layout::layouts! {
    derive(Debug, Default, PartialEq, Eq, Hash);

    pub struct Faults {
        pub count: U32,
        /// How often measured memory was put back.
        pub changes: U32,
        pub restarts: U32,
        /// How many copies vote now. Zero means that the domain is stopped.
        pub serving: u8,
        pub reserved: [u8; 3],
        /// Bit `n` is set if some of region `n` was put back.
        pub changed_regions: U128,
        /// The latest divergences, in no order.
        pub latest: [Divergence; 6],
        /// For each copy, the latest divergence in its measured memory. No others displace these.
        pub changed: [Divergence; MAX_COPIES],
    }

    /// One time that the copies did not agree. All zeros means none.
    pub struct Divergence {
        /// The divergence's number in this boot, counted from one.
        pub number: U32,
        /// The copy that differed, counted from one, or zero if that is not known.
        pub copy: u8,
        pub symptom: u8,
        pub remedy: u8,
        /// Set to 1 if the copy's measured memory had changed.
        pub is_measured: u8,
        /// Where the copy differed, crashed or hung, or zero if that is not known.
        pub address: U64,
        pub time_ns: U64,
    }
}

codes! {
    Symptom {
        /// A reply, a notification or a call differed, or the copy took another path.
        Behaviour = 1, "behaviour";
        /// The copy's writes to shared memory differed.
        Output = 2, "output";
        Crash = 3, "crash";
        Hang = 4, "hang";
        /// A comparison found a difference in memory before it had any effect.
        Memory = 5, "memory";
        /// A comparison found a difference in the registers before it had any effect.
        Registers = 6, "registers";
        /// The voter's own state was damaged.
        Voter = 7, "voter";
        /// The copies crashed alike, which points at the software.
        CommonCrash = 8, "common-crash";
    }
}

codes! {
    Remedy {
        /// The copy is being rebuilt, and the others serve.
        Rebuilding = 1, "rebuilding";
        Repaired = 2, "repaired";
        /// There was no majority, and the domain was started afresh.
        Restarted = 3, "restarted";
        /// There was no majority, and the domain stays stopped until the next boot.
        Stopped = 4, "stopped";
    }
}

/// The voters' counts travel in bytes that release 0.1.0 left reserved.
impl Health {
    pub fn divergences(&self) -> u32 {
        let [a, b, c, d, ..] = self.reserved;
        u32::from_be_bytes([a, b, c, d])
    }

    /// Returns how often a voter has put measured memory back. The count saturates.
    pub fn changes(&self) -> u16 {
        let [.., a, b] = self.reserved;
        u16::from_be_bytes([a, b])
    }

    pub fn adding(mut self, faults: &Faults) -> Self {
        let changes = faults.changes.get().try_into().unwrap_or(u16::MAX);
        let [a, b, c, d] = self.divergences().saturating_add(faults.count.get()).to_be_bytes();
        let [e, f] = self.changes().saturating_add(changes).to_be_bytes();
        self.reserved = [a, b, c, d, e, f];
        self
    }
}
