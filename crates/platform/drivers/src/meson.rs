//! The devices of the Amlogic S905X3, the ODROID-C4's chip.

use hydra_manifest::Hardware;
pub use hydra_microkit::arch::reset_by_firmware as reset;
use hydra_microkit::mapping;
use hydra_peripherals::ethernet::{self, Gmac};
use hydra_peripherals::sd::{Card, MesonHost};
use hydra_peripherals::timer::MesonTimer;
use hydra_peripherals::watchdog::MesonWatchdog;
use hydra_peripherals::{Registers, entropy};

use crate::Entropy;
use crate::dma::NicMemory;
use crate::mmio::Mmio;
use crate::uart::Layout;

pub(crate) fn uart() -> Layout {
    Layout { data: 0x00, status: 0x0c, room: (1 << 21, false), has_bytes: false }
}

/// The offset of the entropy source's one register within its page.
const RANDOM: usize = 0x218;

/// The time between two reads of the entropy source, which has no flag to say that a word is ready.
const RANDOM_INTERVAL_NS: u64 = 10_000;

/// The physical address of the SD controller's registers, which include its own buffer.
const CARD_REGISTERS: u32 = 0xffe0_5000;

pub type Nic = ethernet::Nic<Gmac, Mmio, NicMemory>;

pub type Disk = Card<MesonHost<Mmio>>;

pub type Alarm = MesonTimer<Mmio>;

pub fn entropy(_: &Hardware) -> Option<Entropy> {
    let rng = Mmio::new(mapping!(optional "rng")?);
    let word = || {
        rng.pause(RANDOM_INTERVAL_NS);
        rng.read(RANDOM)
    };
    Some([entropy::salts(word)?, entropy::salts(word)?])
}

pub fn disk(_: &Hardware) -> Option<Disk> {
    Card::select(MesonHost::new(Mmio::new(mapping!(optional "card")?), CARD_REGISTERS))
}

pub fn nic(hardware: &Hardware, mac: [u8; 6]) -> Option<Nic> {
    Some(Nic::new(Mmio::new(mapping!("nic")), NicMemory::take(hardware), mac, hardware.phy))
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
