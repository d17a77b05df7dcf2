//! The i.MX's SD controller, uSDHC. Bytes go through its data port, not by DMA.

use hydra_block::SECTOR;

use super::host::{Host, LIMIT_MS, Response, STATUS_ERRORS, STOP, Transfer};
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
/// The level of the eMMC's reset pin. Clearing this bit would hold the eMMC in reset.
const RESET_PIN_HIGH: u32 = 1 << 23;
const RESET_ALL: u32 = 1 << 24;
const RESET_COMMAND: u32 = 1 << 25;
const RESET_DATA: u32 = 1 << 26;
const SEND_80_CLOCKS: u32 = 1 << 27;
const RESET_TUNING: u32 = 1 << 28;
const COMMAND_DONE: u32 = 1;
const TRANSFER_DONE: u32 = 1 << 1;
const ERRORS: u32 = 0x7f << 16;
const MIXER_READ: u32 = 1 << 4;
/// Moves several blocks, and counts them.
const MIXER_SEVERAL: u32 = 1 << 5 | 1 << 1;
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
const ABORTING: u32 = SHORT | 3 << 22;

pub struct Usdhc<R>(pub R);

impl<R: Registers> Host for Usdhc<R> {
    const MOST_SECTORS: usize = u16::MAX as usize;

    fn reset(&self) -> Option<()> {
        let registers = &self.0;
        // A card that was switched to 1.8 V stays so until its power is cut, which this cannot do.
        let vendor = VENDOR_DEFAULT | registers.read(VENDOR) & LOW_VOLTAGE;
        self.reset_parts([RESET_ALL, RESET_TUNING])?;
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
        registers.write(SYSTEM, SLOW_CLOCK | RESET_PIN_HIGH | SEND_80_CLOCKS);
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
            Response::Short if index == STOP => ABORTING,
            Response::Short => SHORT,
        };
        self.recover_unless(self.send(index, kind, argument))
    }

    fn transfer(&self, address: u32, transfer: Transfer) -> Option<()> {
        self.recover_unless(self.move_sectors(address, transfer))
    }

    fn pause(&self, ns: u64) {
        self.0.pause(ns);
    }
}

impl<R: Registers> Usdhc<R> {
    /// Resets one part at a time, because QEMU ignores a write that asks for two resets.
    fn reset_parts(&self, parts: [u32; 2]) -> Option<()> {
        parts.into_iter().try_for_each(|part| {
            self.0.write(SYSTEM, self.0.read(SYSTEM) | part);
            self.0.wait(SYSTEM, LIMIT_MS, |system| system & part == 0).map(drop)
        })
    }

    /// Passes a result on. After a failure the command and data lines stay busy until they are reset.
    fn recover_unless<T>(&self, result: Option<T>) -> Option<T> {
        if result.is_none() {
            self.reset_parts([RESET_COMMAND, RESET_DATA]);
        }
        result
    }

    fn move_sectors(&self, address: u32, transfer: Transfer) -> Option<()> {
        let count = transfer.sectors() as u32;
        let direction = if matches!(transfer, Transfer::Read(_)) { MIXER_READ } else { 0 };
        self.0.write(BLOCK_ATTRIBUTES, count << 16 | SECTOR as u32);
        self.0.write(MIXER, direction | if count > 1 { MIXER_SEVERAL } else { 0 });
        self.send(transfer.command(), WITH_DATA, address)
            .filter(|status| status & STATUS_ERRORS == 0)?;
        let wait_until = |ready| self.0.wait(PRESENT_STATE, LIMIT_MS, |state| state & ready != 0);
        match transfer {
            Transfer::Read(sectors) => {
                for word in sectors.as_flattened_mut().as_chunks_mut().0 {
                    wait_until(CAN_READ)?;
                    *word = self.0.read(DATA).to_le_bytes();
                }
            }
            Transfer::Write(sectors) => {
                for word in sectors.as_flattened().as_chunks().0 {
                    wait_until(CAN_WRITE)?;
                    self.0.write(DATA, u32::from_le_bytes(*word));
                }
            }
        }
        self.event(TRANSFER_DONE)
    }

    fn set_clock(&self, divider: u32, vendor: u32) {
        // The card must not see its clock while the divider changes.
        self.0.write(VENDOR, vendor & !CARD_CLOCK_ON);
        self.0.write(SYSTEM, divider | RESET_PIN_HIGH);
        // Ignore a timeout, as U-Boot does. A clock that is really bad fails the first command.
        self.0.wait(PRESENT_STATE, 1, |state| state & CLOCK_STABLE != 0);
        self.0.write(VENDOR, vendor);
    }

    fn send(&self, index: u32, kind: u32, argument: u32) -> Option<u32> {
        self.0.wait(PRESENT_STATE, LIMIT_MS, |state| state & LINES_BUSY == 0)?;
        self.0.write(EVENTS, u32::MAX);
        self.0.write(ARGUMENT, argument);
        self.0.write(COMMAND, index << 24 | kind);
        self.event(COMMAND_DONE).map(|()| self.0.read(RESPONSE))
    }

    fn event(&self, wanted: u32) -> Option<()> {
        let events = self.0.wait(EVENTS, LIMIT_MS, |events| events & (wanted | ERRORS) != 0)?;
        (events & ERRORS == 0).then_some(())
    }
}
