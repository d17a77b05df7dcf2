//! The devices of the Amlogic S905X3, the ODROID-C4's chip.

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
use crate::uart::Layout;

pub(crate) const UART: Layout<u32> = Layout { data: 0x00, status: 0x0c, room: (1 << 21, false) };

/// The offset of the entropy source's one register within its page.
const RANDOM: usize = 0x218;

/// The time between two reads of the entropy source, which has no flag to say that a word is ready.
const RANDOM_INTERVAL_NS: u64 = 10_000;

/// The physical address of the SD controller's registers, which include its own buffer.
const CARD_REGISTERS: u32 = 0xffe0_5000;

pub type Nic = ethernet::Nic<Gmac, Mmio, NicMemory>;

pub type Disk = Card<MesonHost<Mmio>>;

pub type Alarm = MesonTimer<Mmio>;

/// Draws this boot's id, and takes the network card if there is an address for it.
pub fn devices(hardware: &Hardware, mac: Option<[u8; 6]>) -> Devices {
    let rng = mapping!(optional "rng").map(Mmio::new);
    let word = |rng: &Mmio| {
        rng.pause(RANDOM_INTERVAL_NS);
        rng.read(RANDOM)
    };
    let draw = || rng.as_ref().and_then(|rng| entropy::salts(|| word(rng)));
    let salts = draw();
    let seed = draw();
    let nic =
        |mac| Nic::new(Mmio::new(mapping!("nic")), NicMemory::take(hardware), mac, hardware.phy);
    let mut no_disk: [Sector; 0] = [];
    let host = |registers| MesonHost::new(Mmio::new(registers), CARD_REGISTERS);
    let disk = mapping!(optional "card").and_then(|registers| Card::select(host(registers)));
    let boot_id = crate::boot_id(hardware, &mut no_disk, salts);
    Devices { boot_id, seed, nic: mac.map(nic), disk }
}

pub fn alarm() -> Alarm {
    MesonTimer(Mmio::new(mapping!("timer")))
}

pub struct Watchdog(Option<MesonWatchdog<Mmio>>);

impl Watchdog {
    pub fn take() -> Self {
        Self(mapping!(optional "deadline_watchdog").map(Mmio::new).map(MesonWatchdog))
    }

    pub fn start(&self) {
        self.0.iter().for_each(MesonWatchdog::start);
    }

    pub fn feed(&self) {
        self.0.iter().for_each(MesonWatchdog::feed);
    }
}
