//! The devices of QEMU's `virt` machine for ARM.

pub use hydra_microkit::arch::reset_by_firmware as reset;
use hydra_microkit::{Clock, arch};

use crate::uart::Layout;
pub use crate::virtio::{Disk, Nic, disk, entropy, nic};

pub type Watchdog = crate::virtio::PciWatchdog<0x3e00_0000>;

/// Returns the layout of a PL011.
pub(crate) fn uart() -> Layout {
    Layout { data: 0x00, status: 0x18, room: (1 << 5, false), has_bytes: false }
}

/// The core's own timer.
pub struct Alarm(());

pub fn alarm() -> Alarm {
    Alarm(())
}

impl hydra_peripherals::timer::Alarm for Alarm {
    fn ring_in(&mut self, ns: u64) {
        arch::set_timer((ns * Clock::ticks_per_second()).div_ceil(1_000_000_000));
    }
}
