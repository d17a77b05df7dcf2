//! What recovery needs from the machine that it runs on.

use hydra_block::BlockDevice;
use hydra_protocol::PAGE;
use hydra_supervisor::Condition;

/// A private copy of one page.
pub type Page = [u8; PAGE];

/// The machine. As a disk it is the card, of which only [`crate::card::AREA`] can be reached.
pub trait Machine: BlockDevice {
    /// The clock that orders are stamped by.
    fn now_ns(&self) -> u64;

    /// How the fault handler's children are doing.
    fn condition(&mut self) -> Condition;

    /// Stops a set of them. Returns false if that cannot be done now.
    fn halt(&mut self, domains: u64) -> bool;

    /// Has them start again, with their initial data and an empty stack.
    fn release(&mut self, domains: u64);

    /// Copies the page at this address of a window.
    fn read_page(&self, address: u64) -> Page;

    /// Overwrites it. If it is `executable`, no core may run its old bytes afterwards.
    fn write_page(&mut self, address: u64, page: &Page, executable: bool);

    /// The digest in this place of the table that the image was built with.
    fn digest(&self, index: usize) -> [u8; 32];

    /// Has the hardware's watchdog fed until this time, and no longer.
    fn set_deadline(&mut self, ns: u64);

    /// Reboots.
    fn reset(&mut self);
}
