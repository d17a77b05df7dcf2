//! The devices of the StarFive JH7110, the Star64's chip.
//!
//! The network card is left to the application, so the board runs only systems that
//! `hydra-image integrate` has made. Such systems need no timer.

use hydra_manifest::Hardware;
use hydra_microkit::mapping;
use hydra_peripherals::entropy;

use crate::Entropy;
pub use crate::absent::{Alarm, Disk, Nic, alarm, disk, nic};
use crate::mmio::Mmio;
use crate::uart::Layout;

/// Returns the layout of a 16550 with its registers a word apart.
pub(crate) fn uart() -> Layout {
    Layout { data: 0x00, status: 0x14, room: (1 << 5, true), has_bytes: false }
}

pub fn entropy(_: &Hardware) -> Option<Entropy> {
    let rng = Mmio::new(mapping!(optional "rng")?);
    Some([entropy::from_jh7110(&rng)?, entropy::from_jh7110(&rng)?])
}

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
