//! The generic counter, which every domain may read on every board.

use core::arch::asm;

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
    /// The time in nanoseconds.
    #[inline]
    pub fn now_ns(self) -> u64 {
        ((u128::from(Self::ticks()) * u128::from(self.scale)) >> 32) as u64
    }

    /// The counter itself.
    #[inline]
    pub fn ticks() -> u64 {
        let ticks;
        // SAFETY: Microkit's kernels let user level read the counter.
        unsafe { asm!("isb", "mrs {}, cntpct_el0", out(reg) ticks, options(nostack)) }
        ticks
    }

    /// The counter's frequency.
    pub fn ticks_per_second() -> u64 {
        let frequency;
        // SAFETY: As in `ticks`.
        unsafe { asm!("mrs {}, cntfrq_el0", out(reg) frequency, options(nomem, nostack)) }
        frequency
    }
}
