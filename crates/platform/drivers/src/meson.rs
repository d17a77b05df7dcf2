//! The Amlogic S905X3 of the ODROID-C4.

use hydra_block::Sector;
use hydra_manifest::Hardware;
pub use hydra_microkit::arch::reset_by_firmware as reset;
use hydra_microkit::mapping;
use hydra_peripherals::ethernet::{self, Gmac};
use hydra_peripherals::sd::{Card, MesonHost};
use hydra_peripherals::timer::MesonTimer;
use hydra_peripherals::watchdog::MesonWatchdog;
use hydra_peripherals::{Registers, entropy};

use crate::Devices;
use crate::dma::NicMemory;
use crate::mmio::Mmio;
pub use crate::start;
use crate::uart::Layout;

pub(crate) const UART: Layout<u32> = Layout { data: 0x00, status: 0x0c, room: (1 << 21, false) };

/// The generator's one register, within its page.
const RANDOM: usize = 0x218;

/// It has no flag that says a word is ready, so words are read this far apart.
const RANDOM_INTERVAL_NS: u64 = 10_000;

/// Where the SD controller sees itself, and so its own buffer.
const CARD_REGISTERS: u32 = 0xffe0_5000;

/// The network card.
pub type Nic = ethernet::Nic<Gmac, Mmio, NicMemory>;

/// The SD card.
pub type Disk = Card<MesonHost<Mmio>>;

/// The timer.
pub type Alarm = MesonTimer<Mmio>;

/// Draws this boot's id, and takes the network card if there is an address for it.
pub fn devices(hardware: &Hardware, mac: Option<[u8; 6]>) -> Devices {
    let rng = mapping!(optional "rng").map(Mmio::new);
    let word = |rng: &Mmio| {
        rng.pause(RANDOM_INTERVAL_NS);
        rng.read(RANDOM)
    };
    let [salts, seed] = [(); 2].map(|()| rng.as_ref().and_then(|rng| entropy::salts(|| word(rng))));
    let nic =
        |mac| Nic::new(Mmio::new(mapping!("nic")), NicMemory::take(hardware), mac, hardware.phy);
    let mut no_disk: [Sector; 0] = [];
    let host = |registers| MesonHost::new(Mmio::new(registers), CARD_REGISTERS);
    let disk = mapping!(optional "card").and_then(|registers| Card::select(host(registers)));
    Devices {
        boot_id: crate::boot_id(hardware, &mut no_disk, salts),
        seed,
        nic: mac.map(nic),
        disk,
    }
}

/// Takes the timer.
pub fn alarm() -> Alarm {
    MesonTimer(Mmio::new(mapping!("timer")))
}

/// The watchdog, if the image has it.
pub struct Watchdog(Option<MesonWatchdog<Mmio>>);

impl Watchdog {
    /// Takes it.
    pub fn take() -> Self {
        Self(mapping!(optional "deadline_watchdog").map(Mmio::new).map(MesonWatchdog))
    }

    /// Starts it.
    pub fn start(&self) {
        self.0.iter().for_each(MesonWatchdog::start);
    }

    /// Feeds it.
    pub fn feed(&self) {
        self.0.iter().for_each(MesonWatchdog::feed);
    }
}
