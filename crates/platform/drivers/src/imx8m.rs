//! The devices of the i.MX 8M Mini, Plus and Quad.

use hydra_manifest::Hardware;
pub use hydra_microkit::arch::reset_by_firmware as reset;
use hydra_microkit::mapping;
use hydra_peripherals::ethernet::{self, Fec};
use hydra_peripherals::sd::{Card, Usdhc};
use hydra_peripherals::timer::Gpt;
use hydra_peripherals::watchdog;

use crate::Entropy;
use crate::dma::NicMemory;
use crate::mmio::Mmio;
use crate::uart::Layout;

pub(crate) fn uart() -> Layout {
    Layout { data: 0x40, status: 0xb4, room: (1 << 4, false), has_bytes: false }
}

pub type Nic = ethernet::Nic<Fec, Mmio, NicMemory>;

pub type Disk = Card<Usdhc<Mmio>>;

pub type Alarm = Gpt<Mmio>;

/// Returns `None`, because the entropy comes from U-Boot.
pub fn entropy(_: &Hardware) -> Option<Entropy> {
    None
}

pub fn disk(_: &Hardware) -> Option<Disk> {
    Card::select(Usdhc(Mmio::new(mapping!(optional "disk")?)))
}

pub fn nic(hardware: &Hardware, mac: [u8; 6]) -> Option<Nic> {
    Some(Nic::new(Mmio::new(mapping!("nic")), NicMemory::take(hardware), mac, hardware.phy))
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
