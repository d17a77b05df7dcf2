//! The Arm generic physical timer. Microkit gives it to user level on QEMU only.

use core::arch::asm;

use hydra_microkit::Clock;

/// A periodic interrupt that does not drift.
pub struct GenericTimer {
    period: u64,
    deadline: u64,
}

impl GenericTimer {
    /// Starts interrupting `hertz` times a second.
    pub fn start(hertz: u64) -> Self {
        let period = Clock::ticks_per_second() / hertz;
        let mut timer = Self { period, deadline: Clock::ticks() };
        timer.acknowledge();
        timer
    }

    /// Clears the interrupt and sets the next. Periods that have already passed are skipped.
    pub fn acknowledge(&mut self) {
        const ENABLE: u64 = 1;
        let now = Clock::ticks();
        if let Some(late) = now.checked_sub(self.deadline) {
            self.deadline += (late / self.period + 1) * self.period;
        }
        // SAFETY: These registers control the timer and nothing else.
        unsafe {
            asm!("msr cntp_cval_el0, {}", "msr cntp_ctl_el0, {}", "isb",
                in(reg) self.deadline, in(reg) ENABLE, options(nostack));
        }
    }
}
