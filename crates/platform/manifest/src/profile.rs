//! Profiles: the limits that an image puts on requests, even on those of a key holder.

use hydra_protocol::{Algorithm, Lock, Query, RefusalCause};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Profile {
    /// Bit `n` allows the algorithm with code `n`.
    macs: U32,
    /// Bit `n` allows the mechanism with code `n`.
    locks: U32,
    max_hold_ms: U32,
    /// The average time between measurements, or zero for no limit.
    pub interval_ns: U64,
    pub burst: U32,
}

impl Profile {
    /// Allows every algorithm and mechanism, as often as asked.
    pub const RESEARCH: Self = Self {
        macs: U32::MAX_VALUE,
        locks: U32::MAX_VALUE,
        max_hold_ms: U32::new(10_000),
        interval_ns: U64::ZERO,
        burst: U32::ZERO,
    };

    /// Allows nothing that pauses a workload or rewrites its memory, and a rate at which a few
    /// verifiers can poll every second.
    pub const PRODUCTION: Self = Self {
        macs: U32::new(
            1 << Algorithm::HmacSha256 as u8
                | 1 << Algorithm::Gmac as u8
                | 1 << Algorithm::Poly1305 as u8,
        ),
        locks: U32::new(1 << Lock::CopyLazy as u8 | 1 << Lock::Detect as u8),
        max_hold_ms: U32::ZERO,
        interval_ns: U64::new(250_000_000),
        burst: U32::new(16),
    };

    /// Returns the profile that a board file or a command line names.
    pub fn named(name: &str) -> Option<Self> {
        [("research", Self::RESEARCH), ("production", Self::PRODUCTION)]
            .into_iter()
            .find_map(|(known, profile)| known.eq_ignore_ascii_case(name.trim()).then_some(profile))
    }

    pub fn allows(&self, lock: Lock) -> bool {
        self.locks.get() >> lock as u8 & 1 == 1
    }

    pub fn allows_mac(&self, mac: Algorithm) -> bool {
        self.macs.get() >> mac as u8 & 1 == 1
    }

    /// Checks a query against everything but the rate.
    pub fn permits(&self, query: &Query) -> Result<(), RefusalCause> {
        if !self.allows_mac(query.mac) {
            Err(RefusalCause::MacForbidden)
        } else if !self.allows(query.lock) {
            Err(RefusalCause::LockForbidden)
        } else if query.hold_ms > self.max_hold_ms.get() {
            Err(RefusalCause::HoldForbidden)
        } else {
            Ok(())
        }
    }
}
