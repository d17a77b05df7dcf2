//! The i.MX 8M Mini, Plus and Quad.

use hydra_boot_id::BootId;
use hydra_manifest::Hardware;
use hydra_microkit::mapping;
use hydra_peripherals::ethernet::{self, Fec};
use hydra_peripherals::sd::Card;
use hydra_peripherals::timer::Gpt;
use hydra_peripherals::watchdog;

use crate::dma::NicMemory;
use crate::mmio::Mmio;
use crate::uart::Layout;

pub(crate) const UART: Layout<u32> = Layout { data: 0x40, status: 0xb4, room: (1 << 4, false) };

/// The network card.
pub type Nic = ethernet::Nic<Fec, Mmio, NicMemory>;

/// The timer.
pub type Alarm = Gpt<Mmio>;

/// Counts this boot on the card, and takes the network card if there is an address for it.
pub fn start(hardware: &Hardware, mac: Option<[u8; 6]>) -> (Option<BootId>, Option<Nic>) {
    let mut card = mapping!(optional "disk").and_then(|disk| Card::probe(Mmio::new(disk)));
    let nic =
        |mac| Nic::new(Mmio::new(mapping!("nic")), NicMemory::take(hardware), mac, hardware.phy);
    (crate::boot_id(hardware, &mut card, None), mac.map(nic))
}

/// Takes the timer.
pub fn alarm() -> Alarm {
    Gpt::start(Mmio::new(mapping!("timer"))).expect("the 32 kHz clock always runs")
}

/// The watchdog, unless another domain has it.
pub struct Watchdog(Option<Mmio>);

impl Watchdog {
    /// Takes it.
    pub fn take() -> Self {
        Self(mapping!(optional "watchdog").map(Mmio::new))
    }

    /// Feeds it, in case it runs.
    pub fn feed(&self) {
        if let Some(registers) = &self.0 {
            watchdog::feed_imx(|offset, value| registers.put(offset, value));
        }
    }
}
