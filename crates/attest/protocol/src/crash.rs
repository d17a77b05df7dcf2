//! Where a domain crashed. A report has room only for the counts, so a verifier asks for this.

use zerocopy::big_endian::U64;

use crate::Health;

/// The verb of an order that asks for the [`CrashLog`]. Attest answers it without a recovery domain.
pub const CRASH_LOG_OPCODE: u8 = 30;

hydra_layout::layouts! {
    derive(Debug, Default, PartialEq, Eq, Hash);

    /// One crash. All zeros means that there was none.
    pub struct CrashRecord {
        /// The domain's id, which the reference names.
        pub domain: u8,
        /// A [`crate::Fault`].
        pub fault: u8,
        /// The address of the instruction, or zero if it is not known.
        pub pc: U64,
        /// The address that the instruction tried to reach, or zero.
        pub address: U64,
    }

    /// The crashes of this boot.
    pub struct CrashLog {
        /// The counts, as a report has them.
        pub health: Health,
        /// The latest crash.
        pub latest: CrashRecord,
    }
}
