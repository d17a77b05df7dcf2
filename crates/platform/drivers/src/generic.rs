//! Any board whose network and disk the application drives. The board's file says how to use its
//! UART and its watchdog, and the boot loader draws the entropy.

use hydra_manifest::{DeviceWrites, Hardware, PolledUart, RegisterWrite};
use hydra_microkit::mapping;

use crate::Entropy;
pub use crate::absent::{Alarm, Disk, Nic, alarm, disk, nic};
use crate::mmio::Mmio;
use crate::uart::Layout;

pub(crate) fn uart() -> Layout {
    let uart: &PolledUart = mapping!("board_uart").into_constant();
    Layout {
        data: uart.data.get() as usize,
        status: uart.status.get() as usize,
        room: (1 << uart.bit, uart.means_room != 0),
        has_bytes: uart.bits == 8,
    }
}

/// Returns `None`, because the entropy comes from U-Boot.
pub fn entropy(_: &Hardware) -> Option<Entropy> {
    None
}

/// Reboots by the writes in the board's file or, if it has none, through the firmware.
pub fn reset() {
    if let Some(registers) = mapping!(optional "reset").map(Mmio::new) {
        let writes: &DeviceWrites = mapping!("board_reset").into_constant();
        write(&registers, writes.start.items());
    } else {
        hydra_microkit::arch::reset_by_firmware();
    }
}

/// The watchdog and the writes that work it, unless the board has none or the application keeps it.
pub struct Watchdog(Option<(Mmio, &'static DeviceWrites)>);

impl Watchdog {
    pub fn take() -> Self {
        let registers = mapping!(optional "watchdog").map(Mmio::new);
        Self(registers.map(|registers| (registers, mapping!("board_watchdog").into_constant())))
    }

    pub fn start(&self) {
        self.0.iter().for_each(|(registers, writes)| write(registers, writes.start.items()));
    }

    pub fn feed(&self) {
        self.0.iter().for_each(|(registers, writes)| write(registers, writes.feed.items()));
    }
}

fn write(registers: &Mmio, writes: &[RegisterWrite]) {
    for RegisterWrite { offset, value, bits } in writes {
        match bits {
            16 => registers.put(offset.get() as usize, value.get() as u16),
            _ => registers.put(offset.get() as usize, value.get()),
        }
    }
}
