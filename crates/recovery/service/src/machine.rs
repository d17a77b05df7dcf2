//! What recovery needs from the machine that it runs on.

use hydra_block::BlockDevice;
use hydra_protocol::PAGE;
use hydra_supervisor::Condition;

pub type Page = [u8; PAGE];

/// The machine. Its block device is the card, of which only [`crate::card::AREA`] is reachable.
pub trait Machine: BlockDevice {
    /// Returns the time on the clock that commands' timestamps refer to.
    fn now_ns(&self) -> u64;

    /// Asks the fault handler about the crashes and the health of its children.
    fn condition(&mut self) -> Condition;

    /// Stops the domains whose ids are bits of `domains`. Returns false if it cannot do so now.
    fn halt(&mut self, domains: u64) -> bool;

    /// Restarts stopped domains, with their initial data and an empty stack.
    fn release(&mut self, domains: u64);

    /// Copies the page at `address`, which lies in a window on another domain's memory.
    fn read_page(&self, address: u64) -> Page;

    /// Overwrites a page. If the page is `executable`, no core may run its old bytes afterwards.
    fn write_page(&mut self, address: u64, page: &Page, executable: bool);

    /// Returns an entry of the table of page digests that the image was built with.
    fn digest(&self, index: usize) -> [u8; 32];

    /// Has the hardware's watchdog fed until the time `ns`, and no longer.
    fn set_deadline(&mut self, ns: u64);

    fn reset(&mut self);
}
