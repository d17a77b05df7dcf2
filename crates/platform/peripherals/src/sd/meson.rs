//! Amlogic's SD controller. It can only use DMA, so it is pointed at its own buffer, never at RAM.

use super::host::{Host, LIMIT_MS, Response, STATUS_ERRORS, Transfer};
use crate::Registers;

const CLOCK: usize = 0x00;
const CONFIGURATION: usize = 0x44;
const STATUS: usize = 0x48;
const INTERRUPTS: usize = 0x4c;
const COMMAND: usize = 0x50;
/// Writing this register starts the command.
const ARGUMENT: usize = 0x54;
const DATA_ADDRESS: usize = 0x58;
const RESPONSE: usize = 0x5c;
const BUFFER: usize = 0x400;

/// Selects the 24 MHz crystal, three quarters of a cycle late, as U-Boot does. Add the divider.
const CRYSTAL: u32 = 3 << 8;
/// One data line, 512-byte blocks, 256 clocks for a response, and 16 between commands.
const SETTINGS: u32 = 9 << 4 | 8 << 8 | 4 << 12;
const SETTINGS_MASK: u32 = 0xfff7;

const ERRORS: u32 = 0x1fff;
const DONE: u32 = 1 << 13;

const ONE_BLOCK: u32 = 1 << 18 | 1 << 9 | 1;
const WRITING: u32 = 1 << 19;
const NO_RESPONSE: u32 = 1 << 16;
const NO_CRC: u32 = 1 << 20;
const LONG_RESPONSE: u32 = 1 << 21;
/// The controller owns the command, which is the last of its chain and times out after 2⁹ ms.
const SINGLE_COMMAND: u32 = 1 << 31 | 1 << 11 | 9 << 12;

pub struct MesonHost<R> {
    registers: R,
    physical: u32,
}

impl<R: Registers> MesonHost<R> {
    /// Takes the controller whose registers are at this physical address.
    pub fn new(registers: R, physical: u32) -> Self {
        Self { registers, physical }
    }

    fn send(&self, index: u32, flags: u32, argument: u32) -> Option<u32> {
        self.registers.write(STATUS, u16::MAX.into());
        self.registers.write(COMMAND, index << 24 | flags | SINGLE_COMMAND);
        self.registers.write(DATA_ADDRESS, self.physical + BUFFER as u32);
        self.registers.write(ARGUMENT, argument);
        let status =
            self.registers.wait(STATUS, LIMIT_MS, |status| status & (DONE | ERRORS) != 0)?;
        (status & ERRORS == 0).then(|| self.registers.read(RESPONSE))
    }
}

impl<R: Registers> Host for MesonHost<R> {
    /// The buffer is too small for a longer transfer to gain anything.
    const MOST_SECTORS: usize = 1;

    fn reset(&self) -> Option<()> {
        self.registers.write(INTERRUPTS, 0);
        self.registers.write(CLOCK, CRYSTAL | 60);
        let others = self.registers.read(CONFIGURATION) & !SETTINGS_MASK;
        self.registers.write(CONFIGURATION, others | SETTINGS);
        self.registers.pause(2_000_000);
        Some(())
    }

    fn speed_up(&self) {
        self.registers.write(CLOCK, CRYSTAL | 2);
    }

    fn command(&self, index: u32, response: Response, argument: u32) -> Option<u32> {
        let flags = match response {
            Response::None => NO_RESPONSE,
            Response::Long => LONG_RESPONSE,
            Response::Unchecked => NO_CRC,
            Response::Short => 0,
        };
        self.send(index, flags, argument)
    }

    fn transfer(&self, address: u32, transfer: Transfer) -> Option<()> {
        let offsets = (BUFFER..).step_by(size_of::<u32>());
        let index = transfer.command();
        let send = |flags| {
            self.send(index, flags, address).filter(|status| status & STATUS_ERRORS == 0).map(drop)
        };
        match transfer {
            Transfer::Read(sectors) => {
                send(ONE_BLOCK)?;
                for (offset, word) in offsets.zip(sectors.as_flattened_mut().as_chunks_mut().0) {
                    *word = self.registers.read(offset).to_le_bytes();
                }
                Some(())
            }
            Transfer::Write(sectors) => {
                for (offset, word) in offsets.zip(sectors.as_flattened().as_chunks().0) {
                    self.registers.write(offset, u32::from_le_bytes(*word));
                }
                send(ONE_BLOCK | WRITING)
            }
        }
    }

    fn pause(&self, ns: u64) {
        self.registers.pause(ns);
    }
}
