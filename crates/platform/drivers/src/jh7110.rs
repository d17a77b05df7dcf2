//! The devices of the StarFive JH7110, the Star64's chip.
//!
//! The network card is left to the application, so the board runs only systems that
//! `hydra-image integrate` has made. Such systems need no timer.

use hydra_block::Sector;
use hydra_manifest::Hardware;
use hydra_microkit::mapping;
use hydra_peripherals::entropy;
use hydra_peripherals::ethernet::Link;

use crate::Devices;
use crate::mmio::Mmio;
use crate::uart::Layout;

/// A 16550 with its registers a word apart.
pub(crate) const UART: Layout<u32> = Layout { data: 0x00, status: 0x14, room: (1 << 5, true) };

/// Draws this boot's id and the vault's seed from the entropy source.
pub fn devices(hardware: &Hardware, _mac: Option<[u8; 6]>) -> Devices {
    let rng = mapping!(optional "rng").map(Mmio::new);
    let salts = rng.as_ref().and_then(entropy::from_jh7110);
    let seed = rng.as_ref().and_then(entropy::from_jh7110);
    let mut disk = None;
    Devices { boot_id: crate::boot_id(hardware, &mut disk, salts), seed, nic: None, disk }
}

/// An empty disk, because HYDRA has no driver for this board's card.
pub type Disk = [Sector; 0];

/// A stub, because HYDRA has no driver for this board's watchdog. U-Boot leaves the watchdog off.
pub struct Watchdog;

impl Watchdog {
    pub fn take() -> Self {
        Self
    }

    pub fn start(&self) {}

    pub fn feed(&self) {}
}

/// Is never called: `board.toml` lists no `reset`, so `hydra-image` refuses a system that reboots.
pub fn reset() {
    unreachable!()
}

/// A type without values, because HYDRA never drives this board's network card.
pub enum Nic {}

impl Nic {
    pub fn acknowledge(&mut self) {}

    pub fn follow_link(&mut self) -> Option<Link> {
        match *self {}
    }

    pub fn receive<'b>(&mut self, _to: &'b mut [u8]) -> Option<&'b [u8]> {
        match *self {}
    }

    pub fn send(&mut self, _frame: &[u8]) -> Option<()> {
        match *self {}
    }
}

/// A stub: `board.toml` lists no timer, so `hydra-image` refuses a system that needs one.
pub struct Alarm(());

impl hydra_peripherals::timer::Alarm for Alarm {
    fn ring_in(&mut self, _ns: u64) {
        unreachable!()
    }
}

pub fn alarm() -> Alarm {
    unreachable!()
}
