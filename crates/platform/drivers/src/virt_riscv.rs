//! QEMU's `virt` machine for RISC-V.

use hydra_microkit::mapping;
use hydra_peripherals::timer::GoldfishClock;

use crate::mmio::Mmio;
pub use crate::start;
use crate::uart::Layout;
pub use crate::virtio::{Disk, Nic, devices};

/// The watchdog.
pub type Watchdog = crate::virtio::PciWatchdog<0x7e00_0000>;

/// A 16550.
pub(crate) const UART: Layout<u8> = Layout { data: 0, status: 5, room: (1 << 5, true) };

/// The real-time clock. The core's own timer is the kernel's.
pub type Alarm = GoldfishClock<Mmio>;

/// Takes the timer.
pub fn alarm() -> Alarm {
    GoldfishClock(Mmio::new(mapping!("timer")))
}

/// Reboots, through SiFive's test device.
pub fn reset() {
    const RESET: u32 = 0x7777;
    Mmio::new(mapping!("reset")).put(0, RESET);
}
