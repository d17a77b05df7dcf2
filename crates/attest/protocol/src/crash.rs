//! The crash log. A report has room only for crash counts, so a verifier asks separately for this.

use zerocopy::big_endian::U64;

use crate::Health;

/// The opcode that asks for the [`CrashLog`]. Attest answers it without a recovery domain.
pub const CRASH_LOG_OPCODE: u8 = 30;

hydra_layout::layouts! {
    derive(Debug, Default, PartialEq, Eq, Hash);

    /// One crash. All zeros means that there was none.
    pub struct CrashRecord {
        /// The domain's id, which the reference names.
        pub domain: u8,
        pub fault: u8,
        /// The address of the instruction, or zero if it is not known.
        pub pc: U64,
        /// The address that the instruction tried to reach, or zero.
        pub address: U64,
    }

    pub struct CrashLog {
        pub health: Health,
        pub latest: CrashRecord,
    }
}
