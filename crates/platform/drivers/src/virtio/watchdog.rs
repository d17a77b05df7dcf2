//! QEMU's `i6300esb`, a watchdog on the PCI bus. It runs through two stages, and then resets.

use hydra_microkit::mapping;
use hydra_peripherals::watchdog::TIMEOUT_MS;

use crate::mmio::Mmio;

// Offsets in the watchdog's page of PCI configuration space.
const COMMAND: usize = 0x04;
const BASE_ADDRESS: usize = 0x10;
const CONFIGURATION: usize = 0x60;
const CONTROL: usize = 0x68;

// Offsets in the watchdog's registers.
const STAGES: [usize; 2] = [0x00, 0x04];
const RELOAD: usize = 0x0c;

/// The watchdog, if the image has it. `ADDRESS` is where `board.toml` wants its registers.
pub struct PciWatchdog<const ADDRESS: u32>(Option<Mmio>);

impl<const ADDRESS: u32> PciWatchdog<ADDRESS> {
    pub fn take() -> Self {
        Self(mapping!(optional "deadline_watchdog").map(Mmio::new))
    }

    pub fn start(&self) {
        const DECODE_MEMORY: u16 = 1 << 1;
        const MILLISECONDS_AND_NO_INTERRUPT: u16 = 0b11;
        const ENABLE: u8 = 1 << 1;
        let pci = Mmio::new(mapping!("deadline_watchdog_pci"));
        pci.put(BASE_ADDRESS, ADDRESS);
        pci.put(COMMAND, DECODE_MEMORY);
        pci.put(CONFIGURATION, MILLISECONDS_AND_NO_INTERRUPT);
        STAGES.into_iter().for_each(|stage| self.unlock_and_put(stage, TIMEOUT_MS / 2));
        pci.put(CONTROL, ENABLE);
    }

    pub fn feed(&self) {
        self.unlock_and_put(RELOAD, 1_u16 << 8);
    }

    fn unlock_and_put<T>(&self, offset: usize, value: T) {
        if let Some(registers) = &self.0 {
            [0x80_u16, 0x86].into_iter().for_each(|key| registers.put(RELOAD, key));
            registers.put(offset, value);
        }
    }
}
