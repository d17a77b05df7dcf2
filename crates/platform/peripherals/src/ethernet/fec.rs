//! NXP's FEC, also called ENET, on RGMII, with one queue and legacy descriptors.

use super::{BUFFER, Controller, Descriptor, Link, OWNED, Received, flag};
use crate::Registers;

const EIR: usize = 0x004;
const EIMR: usize = 0x008;
const RDAR: usize = 0x010;
const TDAR: usize = 0x014;
const ECR: usize = 0x024;
const MMFR: usize = 0x040;
const MSCR: usize = 0x044;
const RCR: usize = 0x084;
const TCR: usize = 0x0c4;
const PALR: usize = 0x0e4;
const PAUR: usize = 0x0e8;
/// IAUR, IALR, GAUR and GALR, which a reset leaves alone.
const HASH_FILTERS: [usize; 4] = [0x118, 0x11c, 0x120, 0x124];
const TFWR: usize = 0x144;
const RDSR: usize = 0x180;
const TDSR: usize = 0x184;
const MRBR: usize = 0x188;

const EIR_RXF: u32 = 1 << 25;
const EIR_MII: u32 = 1 << 23;
const DESCRIPTORS_ACTIVE: u32 = 1 << 24;
const ECR_RESET: u32 = 1;
const ECR_ENABLE: u32 = 1 << 1;
const ECR_GIGABIT: u32 = 1 << 5;
const ECR_LITTLE_ENDIAN: u32 = 1 << 8;
const RCR_HALF_DUPLEX: u32 = 1 << 1;
const RCR_RGMII: u32 = 1 << 2 | 1 << 6;
const RCR_10_MEGABITS: u32 = 1 << 9;
const RCR_LONGEST_FRAME: u32 = 1518 << 16;
const TCR_FULL_DUPLEX: u32 = 1 << 2;
const TFWR_STORE_AND_FORWARD: u32 = 1 << 8;
const MMFR_READ: u32 = 0b01 << 30 | 0b10 << 28 | 0b10 << 16;

/// The largest divider and a hold of four cycles: within MDIO's limits at up to 320 MHz.
const MSCR_SLOW: u32 = 63 << 1 | 3 << 8;

// A descriptor's first word has the flags in its upper half, and the length in its lower.
const WRAP: u32 = 1 << 29;
const LAST_OF_FRAME: u32 = 1 << 27;
const APPEND_CHECKSUM: u32 = 1 << 26;
/// The error flags: too long, not whole bytes, a wrong checksum, an overrun, and cut short.
const ERRORS: u32 = 0b11_0111 << 16;

pub struct Fec;

impl Controller for Fec {
    const WORDS: usize = 2;

    fn stop(registers: &impl Registers) {
        registers.write(EIMR, 0);
        registers.write(ECR, 0);
        registers.write(MSCR, MSCR_SLOW);
    }

    fn start(registers: &impl Registers, mac: [u8; 6], link: Link, rings: [u32; 2]) -> Option<()> {
        registers.write(ECR, ECR_RESET);
        registers.wait(ECR, 10, |control| control & ECR_RESET == 0)?;
        let [a, b, c, d, e, f] = mac;
        let mode =
            flag(!link.full_duplex, RCR_HALF_DUPLEX) | flag(link.megabits == 10, RCR_10_MEGABITS);
        let control = ECR_LITTLE_ENDIAN | flag(link.megabits == 1000, ECR_GIGABIT);
        let settings = [
            (MSCR, MSCR_SLOW),
            (PALR, u32::from_be_bytes([a, b, c, d])),
            // The register's lower half is the type of a pause frame.
            (PAUR, u32::from_be_bytes([e, f, 0x88, 0x08])),
            (RCR, RCR_LONGEST_FRAME | RCR_RGMII | mode),
            (TCR, flag(link.full_duplex, TCR_FULL_DUPLEX)),
            (TFWR, TFWR_STORE_AND_FORWARD),
            (RDSR, rings[0]),
            (TDSR, rings[1]),
            (MRBR, BUFFER as u32),
            (EIR, u32::MAX),
            (EIMR, EIR_RXF),
            (ECR, control),
            (ECR, control | ECR_ENABLE),
        ];
        for (offset, value) in HASH_FILTERS.map(|offset| (offset, 0)).into_iter().chain(settings) {
            registers.write(offset, value);
        }
        Some(())
    }

    fn read_phy(registers: &impl Registers, phy: u8, register: u8) -> Option<u16> {
        registers.write(EIR, EIR_MII);
        registers.write(MMFR, MMFR_READ | u32::from(phy) << 23 | u32::from(register) << 18);
        registers.wait(EIR, 1, |events| events & EIR_MII != 0)?;
        Some(registers.read(MMFR) as u16)
    }

    fn acknowledge(registers: &impl Registers) {
        registers.write(EIR, u32::MAX);
    }

    fn kick(registers: &impl Registers) {
        registers.write(RDAR, DESCRIPTORS_ACTIVE);
        registers.write(TDAR, DESCRIPTORS_ACTIVE);
    }

    fn offer(buffer: u32, last: bool) -> Descriptor {
        [OWNED | flag(last, WRAP), buffer, 0, 0]
    }

    /// The last piece of a long frame has the whole frame's length, so the length check drops it.
    fn received(status: u32) -> Received {
        match status & (OWNED | LAST_OF_FRAME | ERRORS) {
            OWNED.. => Received::Nothing,
            LAST_OF_FRAME => Received::Frame(usize::from(status as u16)),
            _ => Received::Bad,
        }
    }

    fn transmit(buffer: u32, length: Option<usize>, last: bool) -> Descriptor {
        let frame =
            length.map_or(0, |length| OWNED | LAST_OF_FRAME | APPEND_CHECKSUM | length as u32);
        [frame | flag(last, WRAP), buffer, 0, 0]
    }
}
