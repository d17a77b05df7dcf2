//! The i.MX watchdog. U-Boot often leaves it running, and nothing can then stop it.

const SERVICE: usize = 0x2;
const MISCELLANEOUS: usize = 0x8;

/// Feeds it through its 16-bit registers. This does not start a watchdog that is off.
pub fn feed_imx(mut write: impl FnMut(usize, u16)) {
    // A second counter powers the board down 16 seconds after a reset, unless this is cleared.
    write(MISCELLANEOUS, 0);
    write(SERVICE, 0x5555);
    write(SERVICE, 0xaaaa);
}
