//! What the SD protocol needs from a host controller.

use hydra_block::Sector;

/// The SD specification allows a second for powering up, and half that for a write.
pub const LIMIT_MS: u64 = 1000;

/// The bits of a card's status that say something went wrong.
pub const STATUS_ERRORS: u32 = 0xfd39_0000;

/// The command that ends a transfer of several sectors.
pub const STOP: u32 = 12;

/// The sectors that one command moves.
pub enum Transfer<'a> {
    Read(&'a mut [Sector]),
    Write(&'a [Sector]),
}

impl Transfer<'_> {
    pub fn sectors(&self) -> usize {
        match self {
            Self::Read(sectors) => sectors.len(),
            Self::Write(sectors) => sectors.len(),
        }
    }

    /// Returns the index of the command that starts the transfer.
    pub fn command(&self) -> u32 {
        match self {
            Self::Read([_]) => 17,
            Self::Read(_) => 18,
            Self::Write([_]) => 24,
            Self::Write(_) => 25,
        }
    }
}

/// The kind of response that a card gives to a command.
#[derive(Clone, Copy)]
pub enum Response {
    None,
    /// 136 bits.
    Long,
    /// 48 bits, without a CRC.
    Unchecked,
    /// 48 bits.
    Short,
}

pub trait Host {
    /// The most sectors that the controller can move with one command.
    const MOST_SECTORS: usize;

    /// Takes the controller from whatever mode it was left in to one data line and under 400 kHz.
    fn reset(&self) -> Option<()>;

    /// Raises the clock as far as every card allows, which is 25 MHz.
    fn speed_up(&self);

    /// Gives a command, and returns the first word of any response.
    fn command(&self, index: u32, response: Response, argument: u32) -> Option<u32>;

    /// Starts a transfer and moves its bytes. Even if that fails, the controller stays usable.
    fn transfer(&self, address: u32, transfer: Transfer) -> Option<()>;

    fn pause(&self, ns: u64);
}
