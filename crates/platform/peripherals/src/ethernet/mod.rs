//! Ethernet controllers with a ring of descriptors each way, and one frame to a descriptor.
//!
//! The boot loader must have set up the clocks, the pins and the PHY. The controller is started
//! whenever the PHY has a link, at the speed that the PHY has negotiated.

mod fec;
mod gmac;
mod phy;

pub use fec::Fec;
pub use gmac::Gmac;
pub use phy::Link;

use core::marker::PhantomData;

use crate::Registers;

/// The number of descriptors in each ring.
pub const RING: usize = 32;

/// Bytes in a buffer: whole cache lines, so that no two buffers share one.
pub const BUFFER: usize = 1536;

/// The valid lengths of a frame without its checksum: from a bare header to the largest payload.
pub const LENGTHS: core::ops::RangeInclusive<usize> = 14..=1514;
const CHECKSUM: usize = 4;

/// A descriptor's words, of which a controller may use fewer. The first says who owns it.
pub type Descriptor = [u32; 4];

/// What a controller reaches by DMA: descriptors, and `2 * RING` buffers. Both lie below 4 GiB.
pub trait Memory {
    /// Returns the bus addresses of the descriptors and of the buffers.
    fn addresses(&self) -> [u32; 2];

    /// Reads a word of the descriptors, as the controller last wrote it.
    fn descriptor(&self, word: usize) -> u32;

    /// Writes a word of the descriptors, after all earlier writes.
    fn set_descriptor(&mut self, word: usize, value: u32);

    /// Copies from the start of a buffer that the controller has written.
    fn read_buffer(&mut self, index: usize, bytes: &mut [u8]);

    /// Fills the start of a buffer, so that the controller sees it.
    fn write_buffer(&mut self, index: usize, bytes: &[u8]);
}

pub enum Received {
    /// The controller still owns the descriptor.
    Nothing,
    /// A damaged frame, or a piece of one that is too long.
    Bad,
    /// A frame of this length, with its checksum.
    Frame(usize),
}

/// What sets one kind of controller apart. `last` marks the end of a ring.
pub trait Controller {
    const WORDS: usize;

    /// Ends all DMA and interrupts, and leaves the PHY within reach.
    fn stop(registers: &impl Registers);

    /// Resets the controller and starts it on the rings at these addresses, receive ring first.
    fn start(registers: &impl Registers, mac: [u8; 6], link: Link, rings: [u32; 2]) -> Option<()>;

    fn read_phy(registers: &impl Registers, phy: u8, register: u8) -> Option<u16>;

    fn acknowledge(registers: &impl Registers);

    /// Has the controller poll both rings again.
    fn kick(registers: &impl Registers);

    fn offer(buffer: u32, last: bool) -> Descriptor;

    fn received(status: u32) -> Received;

    /// Returns a transmit descriptor for a frame of this length, or an idle descriptor.
    fn transmit(buffer: u32, length: Option<usize>, last: bool) -> Descriptor;
}

/// In both controllers, this bit of a descriptor's first word gives it to the controller.
const OWNED: u32 = 1 << 31;

/// A network card. Slots below [`RING`] receive, and the rest transmit.
pub struct Nic<C, R, M> {
    registers: R,
    memory: M,
    mac: [u8; 6],
    phy: u8,
    link: Option<Link>,
    next_received: usize,
    next_to_send: usize,
    controller: PhantomData<C>,
}

impl<C: Controller, R: Registers, M: Memory> Nic<C, R, M> {
    /// Returns a card that stays stopped until [`Self::follow_link`] finds a link.
    pub fn new(registers: R, memory: M, mac: [u8; 6], phy: u8) -> Self {
        C::stop(&registers);
        let link = None;
        let controller = PhantomData;
        Self { registers, memory, mac, phy, link, next_received: 0, next_to_send: 0, controller }
    }

    /// Starts or stops the controller to suit the PHY, and returns the link. Call it now and then.
    pub fn follow_link(&mut self) -> Option<Link> {
        let link = phy::link(|register| C::read_phy(&self.registers, self.phy, register));
        if link != self.link {
            C::stop(&self.registers);
            self.link = link.filter(|link| self.start(*link).is_some());
        } else if link.is_some() {
            // A kick that comes just as the controller goes idle can be lost.
            C::kick(&self.registers);
        }
        self.link
    }

    /// Clears the interrupt. Take every waiting frame afterwards, or no further one will come.
    pub fn acknowledge(&mut self) {
        C::acknowledge(&self.registers);
    }

    /// Copies the next frame into `buffer`. A frame that is bad or does not fit comes out empty.
    pub fn receive<'b>(&mut self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        self.link?;
        let slot = self.next_received;
        let length = match C::received(self.memory.descriptor(slot * C::WORDS)) {
            Received::Nothing => return None,
            Received::Bad => None,
            Received::Frame(length) => length.checked_sub(CHECKSUM),
        };
        let length = length.filter(|length| LENGTHS.contains(length) && *length <= buffer.len());
        let frame = &mut buffer[..length.unwrap_or(0)];
        self.memory.read_buffer(slot, frame);
        self.put(slot, C::offer(self.buffer(slot), slot == RING - 1));
        C::kick(&self.registers);
        self.next_received = (slot + 1) % RING;
        Some(frame)
    }

    /// Sends a frame. Drops it and returns `None` if it is malformed, or without a link or room.
    pub fn send(&mut self, frame: &[u8]) -> Option<()> {
        self.link?;
        let slot = RING + self.next_to_send;
        if !LENGTHS.contains(&frame.len()) || self.memory.descriptor(slot * C::WORDS) & OWNED != 0 {
            return None;
        }
        self.memory.write_buffer(slot, frame);
        self.put(slot, C::transmit(self.buffer(slot), Some(frame.len()), slot == 2 * RING - 1));
        C::kick(&self.registers);
        self.next_to_send = (self.next_to_send + 1) % RING;
        Some(())
    }

    fn start(&mut self, link: Link) -> Option<()> {
        self.next_received = 0;
        self.next_to_send = 0;
        for slot in 0..RING {
            let last = slot == RING - 1;
            self.put(slot, C::offer(self.buffer(slot), last));
            self.put(RING + slot, C::transmit(self.buffer(RING + slot), None, last));
        }
        let [rings, _] = self.memory.addresses();
        let rings = [rings, rings + (RING * C::WORDS * size_of::<u32>()) as u32];
        C::start(&self.registers, self.mac, link, rings)?;
        C::kick(&self.registers);
        Some(())
    }

    fn buffer(&self, slot: usize) -> u32 {
        self.memory.addresses()[1] + (slot * BUFFER) as u32
    }

    /// Writes a descriptor. The word that hands it to the controller is written last.
    fn put(&mut self, slot: usize, descriptor: Descriptor) {
        for word in (0..C::WORDS).rev() {
            self.memory.set_descriptor(slot * C::WORDS + word, descriptor[word]);
        }
    }
}

const fn flag(condition: bool, bits: u32) -> u32 {
    if condition { bits } else { 0 }
}
