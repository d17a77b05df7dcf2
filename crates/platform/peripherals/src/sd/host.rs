//! What the SD protocol needs from a host controller.

use hydra_block::Sector;

/// The SD specification allows a second for powering up, and half that for a write.
pub const LIMIT_MS: u64 = 1000;

/// The bits of a card's status that say something went wrong.
pub const STATUS_ERRORS: u32 = 0xfd39_0000;

pub const READ_SECTOR: u32 = 17;
pub const WRITE_SECTOR: u32 = 24;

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
    /// Takes the controller from whatever mode it was left in to one data line and under 400 kHz.
    fn reset(&self) -> Option<()>;

    /// Raises the clock as far as every card allows, which is 25 MHz.
    fn speed_up(&self);

    /// Gives a command, and returns the first word of any response.
    fn command(&self, index: u32, response: Response, argument: u32) -> Option<u32>;

    fn transfer(&self, address: u32, sector: &mut Sector, reading: bool) -> Option<()>;

    fn pause(&self, ns: u64);
}
