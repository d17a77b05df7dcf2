//! QEMU's `virt` machine for ARM.

use hydra_microkit::{Clock, arch};

pub use crate::NoWatchdog as Watchdog;
use crate::uart::Layout;
pub use crate::virtio::{Nic, start};

/// A PL011.
pub(crate) const UART: Layout<u32> = Layout { data: 0x00, status: 0x18, room: (1 << 5, false) };

/// The core's own timer.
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
