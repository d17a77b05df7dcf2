//! QEMU's `virt` machine for RISC-V.

use hydra_microkit::mapping;
use hydra_peripherals::timer::GoldfishClock;

pub use crate::NoWatchdog as Watchdog;
use crate::mmio::Mmio;
use crate::uart::Layout;
pub use crate::virtio::{Nic, start};

/// A 16550.
pub(crate) const UART: Layout<u8> = Layout { data: 0, status: 5, room: (1 << 5, true) };

/// The real-time clock. The core's own timer is the kernel's.
pub type Alarm = GoldfishClock<Mmio>;

/// Takes the timer.
pub fn alarm() -> Alarm {
    GoldfishClock(Mmio::new(mapping!("timer")))
}
