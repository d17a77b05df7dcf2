//! The StarFive JH7110 of the Star64.
//!
//! Its network card is left to the application, so it runs only systems that `integrate` has made.
//! Those need no timer.

use hydra_block::Sector;
use hydra_manifest::Hardware;
use hydra_microkit::mapping;
use hydra_peripherals::entropy;
use hydra_peripherals::ethernet::Link;

use crate::Devices;
use crate::mmio::Mmio;
pub use crate::start;
use crate::uart::Layout;

/// A 16550 with its registers a word apart.
pub(crate) const UART: Layout<u32> = Layout { data: 0x00, status: 0x14, room: (1 << 5, true) };

/// Draws this boot's id.
pub fn devices(hardware: &Hardware, _mac: Option<[u8; 6]>) -> Devices {
    let rng = mapping!(optional "rng").map(Mmio::new);
    let [salts, seed] = [(); 2].map(|()| rng.as_ref().and_then(entropy::from_jh7110));
    let mut disk = None;
    Devices { boot_id: crate::boot_id(hardware, &mut disk, salts), seed, nic: None, disk }
}

/// HYDRA has no driver for its card.
pub type Disk = [Sector; 0];

/// Nor for its watchdog, which U-Boot leaves off.
pub struct Watchdog;

#[allow(missing_docs, reason = "they do nothing")]
impl Watchdog {
    pub fn take() -> Self {
        Self
    }

    pub fn start(&self) {}

    pub fn feed(&self) {}
}

/// Nothing calls this: `hydra-image` refuses a system that must reboot, because `board.toml` lists no `reset`.
pub fn reset() {
    unreachable!()
}

/// There is never one of these.
pub enum Nic {}

#[allow(missing_docs, reason = "nothing can call these")]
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

/// Nor one of these: `hydra-image` refuses a system that needs a timer, because `board.toml` lists none.
pub struct Alarm(());

impl hydra_peripherals::timer::Alarm for Alarm {
    fn ring_in(&mut self, _ns: u64) {
        unreachable!()
    }
}

/// Takes the timer, which is not there.
pub fn alarm() -> Alarm {
    unreachable!()
}
