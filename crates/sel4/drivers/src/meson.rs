//! The Amlogic S905X3 of the ODROID-C4.

use hydra_block::Sector;
use hydra_boot_id::BootId;
use hydra_manifest::Hardware;
use hydra_microkit::mapping;
use hydra_peripherals::ethernet::{self, Gmac};
use hydra_peripherals::timer::MesonTimer;
use hydra_peripherals::{Registers, entropy};

pub use crate::NoWatchdog as Watchdog;
use crate::dma::NicMemory;
use crate::mmio::Mmio;
use crate::uart::Layout;

pub(crate) const UART: Layout<u32> = Layout { data: 0x00, status: 0x0c, room: (1 << 21, false) };

/// The generator's one register, within its page.
const RANDOM: usize = 0x218;

/// It has no flag that says a word is ready, so words are read this far apart.
const RANDOM_INTERVAL_NS: u64 = 10_000;

/// The network card.
pub type Nic = ethernet::Nic<Gmac, Mmio, NicMemory>;

/// The timer.
pub type Alarm = MesonTimer<Mmio>;

/// Draws this boot's id, and takes the network card if there is an address for it.
pub fn start(hardware: &Hardware, mac: Option<[u8; 6]>) -> (Option<BootId>, Option<Nic>) {
    let salts = mapping!(optional "rng").map(Mmio::new).and_then(|rng| {
        entropy::salts(|| {
            rng.pause(RANDOM_INTERVAL_NS);
            rng.read(RANDOM)
        })
    });
    let nic =
        |mac| Nic::new(Mmio::new(mapping!("nic")), NicMemory::take(hardware), mac, hardware.phy);
    let mut no_disk: [Sector; 0] = [];
    (crate::boot_id(hardware, &mut no_disk, salts), mac.map(nic))
}

/// Takes the timer.
pub fn alarm() -> Alarm {
    MesonTimer(Mmio::new(mapping!("timer")))
}
