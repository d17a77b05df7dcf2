//! The i.MX's SD controller, uSDHC. Bytes go through its data port, not by DMA.

use hydra_block::{SECTOR, Sector};

use super::host::{Host, LIMIT_MS, READ_SECTOR, Response, STATUS_ERRORS, WRITE_SECTOR};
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
/// Divides by 16.
const FAST_CLOCK: u32 = 0xe << 16 | 0x02 << 8 | 3 << 4 | 0xf;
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

pub struct Usdhc<R>(pub R);

impl<R: Registers> Host for Usdhc<R> {
    fn reset(&self) -> Option<()> {
        let registers = &self.0;
        // A card that was switched to 1.8 V stays so until its power is cut, which this cannot do.
        let vendor = VENDOR_DEFAULT | registers.read(VENDOR) & LOW_VOLTAGE;
        // Reset one part at a time, because QEMU ignores a write that asks for two resets.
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
        ] {
            registers.write(offset, value);
        }
        self.set_clock(SLOW_CLOCK, vendor);
        registers.write(SYSTEM, SLOW_CLOCK | SEND_80_CLOCKS);
        registers.pause(2_000_000);
        Some(())
    }

    fn speed_up(&self) {
        self.set_clock(FAST_CLOCK, self.0.read(VENDOR));
    }

    fn command(&self, index: u32, response: Response, argument: u32) -> Option<u32> {
        let kind = match response {
            Response::None => SILENT,
            Response::Long => LONG,
            Response::Unchecked => UNCHECKED,
            Response::Short => SHORT,
        };
        self.send(index, kind, argument)
    }

    fn transfer(&self, address: u32, sector: &mut Sector, reading: bool) -> Option<()> {
        let (command, mixer, ready) = if reading {
            (READ_SECTOR, MIXER_READ, CAN_READ)
        } else {
            (WRITE_SECTOR, 0, CAN_WRITE)
        };
        self.0.write(BLOCK_ATTRIBUTES, 1 << 16 | SECTOR as u32);
        self.0.write(MIXER, mixer);
        self.send(command, WITH_DATA, address).filter(|status| status & STATUS_ERRORS == 0)?;
        for word in sector.as_chunks_mut().0 {
            self.0.wait(PRESENT_STATE, LIMIT_MS, |state| state & ready != 0)?;
            match reading {
                true => *word = self.0.read(DATA).to_le_bytes(),
                false => self.0.write(DATA, u32::from_le_bytes(*word)),
            }
        }
        self.event(TRANSFER_DONE)
    }

    fn pause(&self, ns: u64) {
        self.0.pause(ns);
    }
}

impl<R: Registers> Usdhc<R> {
    fn set_clock(&self, divider: u32, vendor: u32) {
        // The card must not see its clock while the divider changes.
        self.0.write(VENDOR, vendor & !CARD_CLOCK_ON);
        self.0.write(SYSTEM, divider);
        // Ignore a timeout, as U-Boot does. A clock that is really bad fails the first command.
        self.0.wait(PRESENT_STATE, 1, |state| state & CLOCK_STABLE != 0);
        self.0.write(VENDOR, vendor);
    }

    fn send(&self, index: u32, kind: u32, argument: u32) -> Option<u32> {
        self.0.wait(PRESENT_STATE, LIMIT_MS, |state| state & LINES_BUSY == 0)?;
        self.0.write(EVENTS, u32::MAX);
        self.0.write(ARGUMENT, argument);
        self.0.write(COMMAND, index << 24 | kind);
        if self.event(COMMAND_DONE).is_none() {
            self.0.write(SYSTEM, self.0.read(SYSTEM) | RESET_COMMAND);
            self.0.wait(SYSTEM, LIMIT_MS, |system| system & RESET_COMMAND == 0);
            return None;
        }
        Some(self.0.read(RESPONSE))
    }

    fn event(&self, wanted: u32) -> Option<()> {
        let events = self.0.wait(EVENTS, LIMIT_MS, |events| events & (wanted | ERRORS) != 0)?;
        (events & ERRORS == 0).then_some(())
    }
}
