//! The devices of the i.MX 8M Mini, Plus and Quad.

use hydra_manifest::Hardware;
pub use hydra_microkit::arch::reset_by_firmware as reset;
use hydra_microkit::mapping;
use hydra_peripherals::ethernet::{self, Fec};
use hydra_peripherals::sd::{Card, Usdhc};
use hydra_peripherals::timer::Gpt;
use hydra_peripherals::watchdog;

use crate::Devices;
use crate::dma::NicMemory;
use crate::mmio::Mmio;
use crate::uart::Layout;

pub(crate) const UART: Layout<u32> = Layout { data: 0x40, status: 0xb4, room: (1 << 4, false) };

pub type Nic = ethernet::Nic<Fec, Mmio, NicMemory>;

pub type Disk = Card<Usdhc<Mmio>>;

pub type Alarm = Gpt<Mmio>;

/// Counts this boot on the disk, and takes the network card if there is an address for it.
pub fn devices(hardware: &Hardware, mac: Option<[u8; 6]>) -> Devices {
    let mut disk = mapping!(optional "disk").and_then(|disk| Card::select(Usdhc(Mmio::new(disk))));
    let nic =
        |mac| Nic::new(Mmio::new(mapping!("nic")), NicMemory::take(hardware), mac, hardware.phy);
    let boot_id = crate::boot_id(hardware, &mut disk, None);
    Devices { boot_id, seed: None, nic: mac.map(nic), disk }
}

pub fn alarm() -> Alarm {
    Gpt::start(Mmio::new(mapping!("timer"))).expect("the 32 kHz clock always runs")
}

/// The watchdog, unless another domain has it.
pub struct Watchdog(Option<Mmio>);

impl Watchdog {
    pub fn take() -> Self {
        Self(mapping!(optional "watchdog").map(Mmio::new))
    }

    pub fn start(&self) {
        if let Some(registers) = &self.0 {
            watchdog::imx::start(|offset, value| registers.put(offset, value));
        }
    }

    /// Feeds the watchdog even if HYDRA has not started it, because U-Boot often leaves it running.
    pub fn feed(&self) {
        if let Some(registers) = &self.0 {
            watchdog::imx::feed(|offset, value| registers.put(offset, value));
        }
    }
}
