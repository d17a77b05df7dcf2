//! Reads the state of the link from the registers that IEEE 802.3 clause 22 gives every PHY.

const CONTROL: u8 = 0;
const STATUS: u8 = 1;
const ADVERTISED: u8 = 4;
const PARTNER: u8 = 5;
const GIGABIT_ADVERTISED: u8 = 9;
const GIGABIT_PARTNER: u8 = 10;

const NEGOTIATES: u16 = 1 << 12;
const LINK_UP: u16 = 1 << 2;
const NEGOTIATED: u16 = 1 << 5;
const HAS_GIGABIT_REGISTERS: u16 = 1 << 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub megabits: u16,
    pub full_duplex: bool,
}

/// Returns the link, if it is up. After a loss, however short, the first call finds no link.
pub fn link(read: impl Fn(u8) -> Option<u16>) -> Option<Link> {
    // With no PHY at that address, the line floats high.
    let status = read(STATUS).filter(|status| *status != u16::MAX && status & LINK_UP != 0)?;
    let control = read(CONTROL)?;
    if control & NEGOTIATES == 0 {
        let megabits = match (control >> 6 & 1, control >> 13 & 1) {
            (1, _) => 1000,
            (_, 1) => 100,
            _ => 10,
        };
        return Some(Link { megabits, full_duplex: control >> 8 & 1 == 1 });
    }
    if status & NEGOTIATED == 0 {
        return None;
    }
    let shared = read(ADVERTISED)? & read(PARTNER)?;
    let gigabit = match status & HAS_GIGABIT_REGISTERS {
        0 => 0,
        _ => read(GIGABIT_ADVERTISED)? & read(GIGABIT_PARTNER)? >> 2,
    };
    // For each speed: the bit for half duplex, and above it the bit for full duplex.
    let modes = [(1000, gigabit >> 8), (100, shared >> 7), (10, shared >> 5)];
    let (megabits, duplex) = modes.into_iter().find(|(_, duplex)| duplex & 0b11 != 0)?;
    Some(Link { megabits, full_duplex: duplex & 0b10 != 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(control: u16, status: u16, partner: u16, gigabit_partner: u16) -> Option<(u16, bool)> {
        let registers = [control, status, 0, 0, 0x01e1, partner, 0, 0, 0, 0x0200, gigabit_partner];
        link(|n| Some(registers[usize::from(n)])).map(|link| (link.megabits, link.full_duplex))
    }

    #[test]
    fn the_best_shared_mode_wins() {
        assert_eq!(mode(0x1140, 0x796d, 0xc5e1, 0x3c00), Some((1000, true)));
        assert_eq!(mode(0x1140, 0x796d, 0x45e1, 0x0400), Some((100, true)), "we offer no half");
        assert_eq!(mode(0x1000, 0x782d, 0x45e1, 0xffff), Some((100, true)), "no such register");
        assert_eq!(mode(0x1140, 0x796d, 0x00e1, 0), Some((100, false)));
        assert_eq!(mode(0x1140, 0x796d, 0x0021, 0), Some((10, false)));
    }

    #[test]
    fn a_forced_mode_is_taken_as_it_is() {
        assert_eq!(mode(0x2100, 0x794d, 0, 0), Some((100, true)));
        assert_eq!(mode(0x0000, 0x794d, 0, 0), Some((10, false)));
    }

    #[test]
    fn no_cable_no_phy_and_an_unfinished_negotiation_are_no_link() {
        for status in [0x7949, 0xffff, 0, 0x794d] {
            assert_eq!(mode(0x1140, status, 0xc5e1, 0x3c00), None, "{status:#x}");
        }
    }
}
