//! The boards' watchdogs. Each, once started, resets the board a minute after it was last fed.
//!
//! `boot.watchdog` in `board.toml` has U-Boot start the watchdog in the same way before a trial.

use crate::Registers;

/// Leaves time for U-Boot to load and check the largest image, and for that image to start.
pub const TIMEOUT_MS: u32 = 60_000;

/// The i.MX's watchdog, with 16-bit registers. Once U-Boot has started it, nothing can stop it.
pub mod imx {
    const CONTROL: usize = 0x0;
    const SERVICE: usize = 0x2;
    const MISCELLANEOUS: usize = 0x8;

    const ENABLE: u16 = 1 << 2;
    /// The boards wire this pin to their power chip, which then restarts everything.
    const SIGNAL_TIMEOUT: u16 = 1 << 3;
    /// With either of these bits clear, the watchdog resets the board at once.
    const NOT_NOW: u16 = 0b11 << 4;

    pub fn start(mut write: impl FnMut(usize, u16)) {
        let half_seconds = (super::TIMEOUT_MS / 500 - 1) as u16;
        write(CONTROL, half_seconds << 8 | NOT_NOW | SIGNAL_TIMEOUT | ENABLE);
    }

    /// Feeds the watchdog. Feeding does not start a watchdog that is off.
    pub fn feed(mut write: impl FnMut(usize, u16)) {
        // A second counter powers the board down 16 seconds after a reset, unless this is cleared.
        write(MISCELLANEOUS, 0);
        write(SERVICE, 0x5555);
        write(SERVICE, 0xaaaa);
    }
}

/// The Amlogic S905X3's watchdog, whose registers lie in the timer's page.
pub struct MesonWatchdog<R>(pub R);

impl<R: Registers> MesonWatchdog<R> {
    const CONTROL: usize = 0xd0;
    const LIMIT: usize = 0xd8;
    const RESTART: usize = 0xdc;

    pub fn start(&self) {
        const CRYSTAL_TICKS_PER_MS: u32 = 24_000;
        const ENABLE: u32 = 1 << 18;
        const RESET_ON_TIMEOUT: u32 = 1 << 21;
        const CLOCKS_ON: u32 = 0b11 << 24;
        // Zero the count first, because it may be past the new limit already.
        self.feed();
        self.0.write(Self::LIMIT, TIMEOUT_MS);
        self.0.write(Self::CONTROL, CLOCKS_ON | RESET_ON_TIMEOUT | ENABLE | CRYSTAL_TICKS_PER_MS);
    }

    pub fn feed(&self) {
        self.0.write(Self::RESTART, 0);
    }
}
