//! The core's counter, which every domain may read on every board.

use crate::arch;

/// A monotonic clock that starts when the core is reset.
#[derive(Clone, Copy)]
pub struct Clock {
    /// Nanoseconds per tick, in units of 2^-32.
    scale: u64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { scale: (1_000_000_000 << 32) / Self::ticks_per_second() }
    }
}

impl Clock {
    #[inline]
    pub fn now_ns(self) -> u64 {
        ((u128::from(Self::ticks()) * u128::from(self.scale)) >> 32) as u64
    }

    #[inline]
    pub fn ticks() -> u64 {
        arch::ticks()
    }

    pub fn ticks_per_second() -> u64 {
        arch::ticks_per_second()
    }
}
