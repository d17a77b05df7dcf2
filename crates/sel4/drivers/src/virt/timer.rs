//! The core's own timer.

use hydra_microkit::{Clock, arch};

/// The timer.
pub struct Alarm(());

/// Takes the timer.
pub fn alarm() -> Alarm {
    Alarm(())
}

impl hydra_peripherals::timer::Alarm for Alarm {
    fn ring_in(&mut self, ns: u64) {
        arch::set_timer((ns * Clock::ticks_per_second()).div_ceil(1_000_000_000));
    }
}
