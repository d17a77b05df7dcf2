//! Stands in for the devices for which a family of boards has no driver.

use hydra_block::Sector;
use hydra_manifest::Hardware;
use hydra_peripherals::ethernet::Link;

/// A disk without sectors.
pub type Disk = [Sector; 0];

pub fn disk(_: &Hardware) -> Option<Disk> {
    None
}

pub fn nic(_: &Hardware, _mac: [u8; 6]) -> Option<Nic> {
    None
}

/// A type without values, because HYDRA never drives the network card.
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
