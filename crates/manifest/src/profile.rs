//! The limits that an image puts on even a key holder.

use hydra_protocol::{Algorithm, Cause, Lock, Query};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The limits that an image puts on even a key holder.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Profile {
    /// Bit `n` allows the algorithm with code `n`.
    macs: U32,
    /// Bit `n` allows the mechanism with code `n`.
    locks: U32,
    /// The average time between measurements. Zero for no limit.
    pub interval_ns: U64,
    /// How many measurements may come at once.
    pub burst: U32,
}

impl Profile {
    /// Everything, as often as asked.
    pub const RESEARCH: Self = Self {
        macs: U32::MAX_VALUE,
        locks: U32::MAX_VALUE,
        interval_ns: U64::ZERO,
        burst: U32::ZERO,
    };

    /// For the field. Its rate lets a few verifiers poll every second.
    pub const PRODUCTION: Self = Self {
        macs: U32::new(1 << Algorithm::HmacSha256 as u8),
        locks: U32::new(1 << Lock::None as u8),
        interval_ns: U64::new(250_000_000),
        burst: U32::new(16),
    };

    /// The profile that a board file or a command line names.
    pub fn named(name: &str) -> Option<Self> {
        [("research", Self::RESEARCH), ("production", Self::PRODUCTION)]
            .into_iter()
            .find_map(|(known, profile)| known.eq_ignore_ascii_case(name.trim()).then_some(profile))
    }

    /// Checks everything but the rate.
    pub fn permits(&self, query: &Query) -> Result<(), Cause> {
        if self.macs.get() >> query.mac as u8 & 1 == 0 {
            Err(Cause::MacForbidden)
        } else if self.locks.get() >> query.lock as u8 & 1 == 0 {
            Err(Cause::LockForbidden)
        } else {
            Ok(())
        }
    }
}
