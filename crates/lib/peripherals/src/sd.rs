//! An SD card or eMMC, behind an i.MX uSDHC.
//!
//! A boot moves six sectors, so the driver stays at the identification clock and one data line,
//! and uses no DMA and no interrupt. The boot loader must have set up the clock and the pins.

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};

use crate::Registers;

const BLOCK_ATTRIBUTES: usize = 0x04;
const ARGUMENT: usize = 0x08;
const COMMAND: usize = 0x0c;
const RESPONSE: usize = 0x10;
const DATA: usize = 0x20;
const PRESENT_STATE: usize = 0x24;
const PROTOCOL: usize = 0x28;
const SYSTEM: usize = 0x2c;
const EVENTS: usize = 0x30;
const EVENTS_RECORDED: usize = 0x34;
const EVENTS_SIGNALLED: usize = 0x38;
const AUTO_COMMAND_STATUS: usize = 0x3c;
const WATERMARKS: usize = 0x44;
const MIXER: usize = 0x48;
const DELAY_LINE: usize = 0x60;
const CLOCK_TUNING: usize = 0x68;
const VENDOR: usize = 0xc0;
const MMC_BOOT: usize = 0xc4;

const LINES_BUSY: u32 = 0b11;
const CLOCK_STABLE: u32 = 1 << 3;
const CAN_WRITE: u32 = 1 << 10;
const CAN_READ: u32 = 1 << 11;
const ONE_LINE_LITTLE_ENDIAN: u32 = 0x20;
/// Divides by 1,024, which gives under 400 kHz from 400 MHz, with the longest data time-out.
const SLOW_CLOCK: u32 = 0xe << 16 | 0x80 << 8 | 3 << 4 | 0xf;
const RESET_ALL: u32 = 1 << 24;
const RESET_COMMAND: u32 = 1 << 25;
const SEND_80_CLOCKS: u32 = 1 << 27;
const RESET_TUNING: u32 = 1 << 28;
const COMMAND_DONE: u32 = 1;
const TRANSFER_DONE: u32 = 1 << 1;
const ERRORS: u32 = 0x7f << 16;
const MIXER_READ: u32 = 1 << 4;
/// In [`AUTO_COMMAND_STATUS`]: tuning is under way, and its clock samples the card's lines.
const TUNED: u32 = 0b11 << 22;
const VENDOR_DEFAULT: u32 = 0x2000_7809;
const LOW_VOLTAGE: u32 = 1 << 1;
const CARD_CLOCK_ON: u32 = 1 << 14;

// Kinds of command: none, long or short response, with the checks that each allows.
const SILENT: u32 = 0;
const LONG: u32 = 1 << 16 | 1 << 19;
const UNCHECKED: u32 = 2 << 16;
const SHORT: u32 = UNCHECKED | 1 << 19 | 1 << 20;
const WITH_DATA: u32 = SHORT | 1 << 21;

// The card's operating conditions, and its status.
const VOLTAGES: u32 = 0x00ff_8000;
const HIGH_CAPACITY: u32 = 1 << 30;
const POWERED_UP: u32 = 1 << 31;
const STATUS_ERRORS: u32 = 0xfd39_0000;
const STATUS_STATE: u32 = 0x1f00;
const READY_IN_TRANSFER_STATE: u32 = 0x0900;

/// The SD specification allows a second for powering up, and half that for a write.
const LIMIT_MS: u64 = 1000;

/// A selected card.
pub struct Card<R> {
    registers: R,
    /// Its relative address, placed as commands want it.
    address: u32,
    /// What a sector's number is multiplied by: small cards count in bytes.
    unit: u32,
}

/// Takes the controller out of whatever mode the boot ROM or the boot loader left it in.
fn reset(registers: &impl Registers) -> Option<()> {
    // A card that was switched to 1.8 V stays so until its power is cut, which this cannot do.
    let vendor = VENDOR_DEFAULT | registers.read(VENDOR) & LOW_VOLTAGE;
    // One at a time, because QEMU ignores a write that asks for two.
    for reset in [RESET_ALL, RESET_TUNING] {
        registers.write(SYSTEM, registers.read(SYSTEM) | reset);
        registers.wait(SYSTEM, LIMIT_MS, |system| system & reset == 0)?;
    }
    for (offset, value) in [
        // A reset cannot be relied on to clear these five.
        (MMC_BOOT, 0),
        (MIXER, 0),
        (CLOCK_TUNING, 0),
        (DELAY_LINE, 0),
        (AUTO_COMMAND_STATUS, registers.read(AUTO_COMMAND_STATUS) & !TUNED),
        (PROTOCOL, ONE_LINE_LITTLE_ENDIAN),
        (WATERMARKS, 1 << 16 | 1),
        (EVENTS_SIGNALLED, 0),
        (EVENTS_RECORDED, ERRORS | 0x33),
        // The card must not see its clock while the divider changes.
        (VENDOR, vendor & !CARD_CLOCK_ON),
        (SYSTEM, SLOW_CLOCK),
    ] {
        registers.write(offset, value);
    }
    // U-Boot goes on if this never comes. A clock that is really bad fails the first command.
    registers.wait(PRESENT_STATE, 1, |state| state & CLOCK_STABLE != 0);
    registers.write(VENDOR, vendor);
    registers.write(SYSTEM, SLOW_CLOCK | SEND_80_CLOCKS);
    registers.pause(2_000_000);
    Some(())
}

impl<R: Registers> Card<R> {
    /// The card, if there is one.
    pub fn probe(registers: R) -> Option<Self> {
        reset(&registers)?;
        let mut card = Self { registers, address: 0, unit: 1 };
        let (is_sd, conditions) = match card.power_up_sd() {
            Some(conditions) => (true, conditions),
            None => (false, card.power_up_emmc()?),
        };
        if conditions & HIGH_CAPACITY == 0 {
            card.unit = SECTOR as u32;
        }
        // An SD card chooses its address, and an eMMC is given one.
        card.command(2, LONG, 0)?;
        card.address = match is_sd {
            true => card.command(3, SHORT, 0)? & 0xffff_0000,
            false => card.command(3, SHORT, 1 << 16).map(|_| 1 << 16)?,
        };
        card.command(7, SHORT, card.address)?;
        card.wait_until_ready()?;
        card.command(16, SHORT, SECTOR as u32)?;
        Some(card)
    }

    fn power_up_sd(&self) -> Option<u32> {
        self.command(0, SILENT, 0)?;
        // Only a card that answers this may be asked whether it has high capacity.
        let capacity = self.command(8, SHORT, 0x1aa).map_or(0, |_| HIGH_CAPACITY);
        let ask = || {
            self.command(55, SHORT, 0)
                .and_then(|_| self.command(41, UNCHECKED, VOLTAGES | capacity))
        };
        self.repeat(ask, |conditions| conditions & POWERED_UP != 0)
    }

    fn power_up_emmc(&self) -> Option<u32> {
        self.command(0, SILENT, 0)?;
        let ask = || self.command(1, UNCHECKED, VOLTAGES | HIGH_CAPACITY);
        self.repeat(ask, |conditions| conditions & POWERED_UP != 0)
    }

    /// Once the card is back in the transfer state, what it was given is in its flash.
    fn wait_until_ready(&self) -> Option<()> {
        let ask = || self.command(13, SHORT, self.address).filter(|s| s & STATUS_ERRORS == 0);
        self.repeat(ask, |status| status & STATUS_STATE == READY_IN_TRANSFER_STATE).map(drop)
    }

    fn repeat(&self, ask: impl Fn() -> Option<u32>, done: impl Fn(u32) -> bool) -> Option<u32> {
        for _ in 0..LIMIT_MS {
            match ask()? {
                answer if done(answer) => return Some(answer),
                _ => self.registers.pause(1_000_000),
            }
        }
        None
    }

    fn command(&self, index: u32, kind: u32, argument: u32) -> Option<u32> {
        self.registers.wait(PRESENT_STATE, LIMIT_MS, |state| state & LINES_BUSY == 0)?;
        self.registers.write(EVENTS, u32::MAX);
        self.registers.write(ARGUMENT, argument);
        self.registers.write(COMMAND, index << 24 | kind);
        if self.event(COMMAND_DONE).is_none() {
            self.registers.write(SYSTEM, SLOW_CLOCK | RESET_COMMAND);
            self.registers.wait(SYSTEM, LIMIT_MS, |system| system & RESET_COMMAND == 0);
            return None;
        }
        Some(self.registers.read(RESPONSE))
    }

    fn event(&self, wanted: u32) -> Option<()> {
        let events =
            self.registers.wait(EVENTS, LIMIT_MS, |events| events & (wanted | ERRORS) != 0)?;
        (events & ERRORS == 0).then_some(())
    }

    /// Moves a sector one way or the other.
    fn transfer(&self, number: u64, sector: &mut Sector, reading: bool) -> Option<()> {
        let (command, mixer, ready) =
            if reading { (17, MIXER_READ, CAN_READ) } else { (24, 0, CAN_WRITE) };
        let address = u32::try_from(number).ok()?.checked_mul(self.unit)?;
        self.registers.write(BLOCK_ATTRIBUTES, 1 << 16 | SECTOR as u32);
        self.registers.write(MIXER, mixer);
        self.command(command, WITH_DATA, address).filter(|status| status & STATUS_ERRORS == 0)?;
        for word in sector.as_chunks_mut().0 {
            self.registers.wait(PRESENT_STATE, LIMIT_MS, |state| state & ready != 0)?;
            match reading {
                true => *word = self.registers.read(DATA).to_le_bytes(),
                false => self.registers.write(DATA, u32::from_le_bytes(*word)),
            }
        }
        self.event(TRANSFER_DONE)?;
        self.wait_until_ready()
    }
}

impl<R: Registers> BlockDevice for Card<R> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        let mut sector = [0; SECTOR];
        self.transfer(number, &mut sector, true).map(|()| sector).ok_or(DiskError)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.transfer(number, &mut sector.clone(), false).ok_or(DiskError)
    }
}
