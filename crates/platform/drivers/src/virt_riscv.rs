//! The devices of QEMU's `virt` machine for RISC-V.

use hydra_microkit::mapping;
use hydra_peripherals::timer::GoldfishClock;

use crate::mmio::Mmio;
use crate::uart::Layout;
pub use crate::virtio::{Disk, Nic, disk, entropy, nic};

pub type Watchdog = crate::virtio::PciWatchdog<0x7e00_0000>;

/// Returns the layout of a 16550.
pub(crate) fn uart() -> Layout {
    Layout { data: 0, status: 5, room: (1 << 5, true), has_bytes: true }
}

/// The alarm is the real-time clock, because the kernel uses the core's own timer.
pub type Alarm = GoldfishClock<Mmio>;

pub fn alarm() -> Alarm {
    GoldfishClock(Mmio::new(mapping!("timer")))
}

/// Reboots, through SiFive's test device.
pub fn reset() {
    const RESET: u32 = 0x7777;
    Mmio::new(mapping!("reset")).put(0, RESET);
}
