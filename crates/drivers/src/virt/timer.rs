//! The Arm generic physical timer. Microkit gives it to user level on QEMU only.

use core::arch::asm;

use hydra_microkit::Clock;

/// The timer.
pub struct Alarm(());

/// Takes the timer.
pub fn alarm() -> Alarm {
    Alarm(())
}

impl hydra_peripherals::timer::Alarm for Alarm {
    fn ring_in(&mut self, ns: u64) {
        const ENABLE: u64 = 1;
        let ticks = (ns * Clock::ticks_per_second()).div_ceil(1_000_000_000);
        // SAFETY: These registers control the timer and nothing else.
        unsafe {
            asm!("msr cntp_tval_el0, {}", "msr cntp_ctl_el0, {}", "isb",
                in(reg) ticks, in(reg) ENABLE, options(nostack));
        }
    }
}
