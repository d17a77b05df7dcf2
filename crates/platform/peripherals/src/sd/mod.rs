//! An SD card or eMMC, on one data line, without DMA to RAM and without interrupts.
//!
//! The boot loader must have set up the controller's clock and the pins.

mod host;
mod meson;
mod usdhc;

pub use host::{Host, Response, Transfer};
pub use meson::MesonHost;
pub use usdhc::Usdhc;

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};

use host::{LIMIT_MS, STATUS_ERRORS, STOP};

// Bits of the card's operating conditions, and of its status.
const VOLTAGES: u32 = 0x00ff_8000;
const HIGH_CAPACITY: u32 = 1 << 30;
const POWERED_UP: u32 = 1 << 31;
const STATUS_STATE: u32 = 0x1f00;
const READY_IN_TRANSFER_STATE: u32 = 0x0900;

pub struct Card<H> {
    host: H,
    /// The card's relative address, shifted to where commands want it.
    address: u32,
    /// The factor from a sector's number to its address. Small cards count in bytes.
    unit: u32,
    /// Whether the clock has been raised. The boot counter's few sectors use the slow clock.
    is_fast: bool,
}

impl<H: Host> Card<H> {
    /// Powers up and selects the card, if there is one.
    pub fn select(host: H) -> Option<Self> {
        host.reset()?;
        let mut card = Self { host, address: 0, unit: 1, is_fast: false };
        let (is_sd, conditions) = match card.power_up_sd() {
            Some(conditions) => (true, conditions),
            None => (false, card.power_up_emmc()?),
        };
        if conditions & HIGH_CAPACITY == 0 {
            card.unit = SECTOR as u32;
        }
        // An SD card chooses its address, and an eMMC is given one.
        card.host.command(2, Response::Long, 0)?;
        card.address = match is_sd {
            true => card.host.command(3, Response::Short, 0)? & 0xffff_0000,
            false => card.host.command(3, Response::Short, 1 << 16).map(|_| 1 << 16)?,
        };
        card.host.command(7, Response::Short, card.address)?;
        card.wait_until_ready()?;
        card.host.command(16, Response::Short, SECTOR as u32)?;
        Some(card)
    }

    fn power_up_sd(&self) -> Option<u32> {
        self.host.command(0, Response::None, 0)?;
        // Only a card that answers command 8 may be asked whether it has high capacity.
        let capacity = self.host.command(8, Response::Short, 0x1aa).map_or(0, |_| HIGH_CAPACITY);
        let ask = || {
            self.host.command(55, Response::Short, 0)?;
            self.host.command(41, Response::Unchecked, VOLTAGES | capacity)
        };
        self.repeat(ask, |conditions| conditions & POWERED_UP != 0)
    }

    fn power_up_emmc(&self) -> Option<u32> {
        self.host.command(0, Response::None, 0)?;
        let ask = || self.host.command(1, Response::Unchecked, VOLTAGES | HIGH_CAPACITY);
        self.repeat(ask, |conditions| conditions & POWERED_UP != 0)
    }

    /// Waits until the card is back in the transfer state, by when its writes are in flash.
    fn wait_until_ready(&self) -> Option<()> {
        let ask = || {
            self.host.command(13, Response::Short, self.address).filter(|s| s & STATUS_ERRORS == 0)
        };
        self.repeat(ask, |status| status & STATUS_STATE == READY_IN_TRANSFER_STATE).map(drop)
    }

    fn repeat(&self, ask: impl Fn() -> Option<u32>, done: impl Fn(u32) -> bool) -> Option<u32> {
        for _ in 0..LIMIT_MS {
            match ask()? {
                answer if done(answer) => return Some(answer),
                _ => self.host.pause(1_000_000),
            }
        }
        None
    }

    fn transfer(&self, first: u64, transfer: Transfer) -> Option<()> {
        let address = u32::try_from(first).ok()?.checked_mul(self.unit)?;
        let is_single = transfer.sectors() == 1;
        let mut moved = self.host.transfer(address, transfer);
        // Unless one sector has gone through whole, the card expects more until it is stopped.
        if !is_single || moved.is_none() {
            let status = self.host.command(STOP, Response::Short, 0);
            moved = moved.and(status.filter(|status| status & STATUS_ERRORS == 0).map(drop));
        }
        self.wait_until_ready().and(moved)
    }

    fn speed_up(&mut self) {
        if !core::mem::replace(&mut self.is_fast, true) {
            self.host.speed_up();
        }
    }
}

impl<H: Host> BlockDevice for Card<H> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        let mut sectors = [[0; SECTOR]];
        self.transfer(number, Transfer::Read(&mut sectors)).map(|()| sectors[0]).ok_or(DiskError)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.transfer(number, Transfer::Write(core::slice::from_ref(sector))).ok_or(DiskError)
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.speed_up();
        let mut runs = (first..).step_by(H::MOST_SECTORS).zip(sectors.chunks_mut(H::MOST_SECTORS));
        runs.try_for_each(|(first, run)| self.transfer(first, Transfer::Read(run))).ok_or(DiskError)
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.speed_up();
        let mut runs = (first..).step_by(H::MOST_SECTORS).zip(sectors.chunks(H::MOST_SECTORS));
        runs.try_for_each(|(first, run)| self.transfer(first, Transfer::Write(run)))
            .ok_or(DiskError)
    }
}
