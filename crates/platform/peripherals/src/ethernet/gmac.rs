//! Synopsys's DesignWare GMAC 3, with normal descriptors in rings.

use super::{BUFFER, Controller, Descriptor, Link, OWNED, Received, flag};
use crate::Registers;

const CONFIGURATION: usize = 0x000;
const MII_ADDRESS: usize = 0x010;
const MII_DATA: usize = 0x014;
/// The masks of the link, power management and counter interrupts, which share the line.
const INTERRUPT_MASKS: [usize; 4] = [0x03c, 0x10c, 0x110, 0x200];
const ADDRESS_HIGH: usize = 0x040;
const ADDRESS_LOW: usize = 0x044;
const BUS_MODE: usize = 0x1000;
const TRANSMIT_POLL: usize = 0x1004;
const RECEIVE_POLL: usize = 0x1008;
const RECEIVE_RING: usize = 0x100c;
const TRANSMIT_RING: usize = 0x1010;
const STATUS: usize = 0x1014;
const OPERATION: usize = 0x1018;
const INTERRUPT_ENABLE: usize = 0x101c;

const RECEIVE_AND_TRANSMIT: u32 = 1 << 2 | 1 << 3;
const FULL_DUPLEX: u32 = 1 << 11;
const IGNORE_OWN_FRAMES: u32 = 1 << 13;
const MEGABITS_100: u32 = 1 << 14;
const BELOW_GIGABIT: u32 = 1 << 15;
const MII_BUSY: u32 = 1;
/// The largest divider, for a clock of up to 300 MHz.
const MII_SLOW: u32 = 0b101 << 2;
const RESET: u32 = 1;
const FIXED_BURSTS_OF_EIGHT: u32 = 1 << 16 | 8 << 8;
const START_BOTH: u32 = 1 << 1 | 1 << 13;
const STORE_AND_FORWARD_BOTH: u32 = 1 << 21 | 1 << 25;
const FRAME_RECEIVED: u32 = 1 << 6 | 1 << 16;
const ALL_EVENTS: u32 = 0x1_e7ff;

// Flags in a receive descriptor's first word.
const WHOLE_FRAME: u32 = 1 << 8 | 1 << 9;
const ANY_ERROR: u32 = 1 << 15;

// Flags in any descriptor's second word, which starts with the buffer's length.
const END_OF_RING: u32 = 1 << 25;
const SEND_WHOLE_FRAME: u32 = 1 << 29 | 1 << 30;

pub struct Gmac;

impl Controller for Gmac {
    const WORDS: usize = 4;

    fn stop(registers: &impl Registers) {
        for offset in [INTERRUPT_ENABLE, OPERATION, CONFIGURATION] {
            registers.write(offset, 0);
        }
        for offset in INTERRUPT_MASKS {
            registers.write(offset, u32::MAX);
        }
    }

    fn start(registers: &impl Registers, mac: [u8; 6], link: Link, rings: [u32; 2]) -> Option<()> {
        // The reset needs the PHY's clock, which some give only while they have a link.
        registers.write(BUS_MODE, RESET);
        registers.wait(BUS_MODE, 200, |mode| mode & RESET == 0)?;
        Self::stop(registers);
        let [a, b, c, d, e, f] = mac;
        let mode = flag(link.megabits < 1000, BELOW_GIGABIT)
            | flag(link.megabits == 100, MEGABITS_100)
            | if link.full_duplex { FULL_DUPLEX } else { IGNORE_OWN_FRAMES };
        for (offset, value) in [
            (BUS_MODE, FIXED_BURSTS_OF_EIGHT),
            // The address takes effect when its lower word is written.
            (ADDRESS_HIGH, u32::from_le_bytes([e, f, 0, 0])),
            (ADDRESS_LOW, u32::from_le_bytes([a, b, c, d])),
            (RECEIVE_RING, rings[0]),
            (TRANSMIT_RING, rings[1]),
            (INTERRUPT_ENABLE, FRAME_RECEIVED),
            (CONFIGURATION, mode | RECEIVE_AND_TRANSMIT),
            (OPERATION, STORE_AND_FORWARD_BOTH | START_BOTH),
        ] {
            registers.write(offset, value);
        }
        Some(())
    }

    fn read_phy(registers: &impl Registers, phy: u8, register: u8) -> Option<u16> {
        let address = u32::from(phy) << 11 | u32::from(register) << 6;
        registers.write(MII_ADDRESS, address | MII_SLOW | MII_BUSY);
        registers.wait(MII_ADDRESS, 1, |address| address & MII_BUSY == 0)?;
        Some(registers.read(MII_DATA) as u16)
    }

    fn acknowledge(registers: &impl Registers) {
        registers.write(STATUS, ALL_EVENTS);
    }

    fn kick(registers: &impl Registers) {
        registers.write(RECEIVE_POLL, 1);
        registers.write(TRANSMIT_POLL, 1);
    }

    fn offer(buffer: u32, last: bool) -> Descriptor {
        [OWNED, BUFFER as u32 | flag(last, END_OF_RING), buffer, 0]
    }

    fn received(status: u32) -> Received {
        match status & (OWNED | ANY_ERROR | WHOLE_FRAME) {
            OWNED.. => Received::Nothing,
            WHOLE_FRAME => Received::Frame((status >> 16 & 0x3fff) as usize),
            _ => Received::Bad,
        }
    }

    fn transmit(buffer: u32, length: Option<usize>, last: bool) -> Descriptor {
        let frame = length.map_or(0, |length| SEND_WHOLE_FRAME | length as u32);
        [flag(length.is_some(), OWNED), frame | flag(last, END_OF_RING), buffer, 0]
    }
}
