//! The virtio-net driver, which copies frames between the device's buffers and the caller's.

use hydra_microkit::Mapping;
use hydra_peripherals::ethernet::{LENGTHS, Link};
use hydra_ring::FRAME_BYTES;
use virtio_drivers::device::net::VirtIONetRaw;
use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::mmio::MmioTransport;

use super::{Dma, transport};

const QUEUE: usize = 32;

/// The size of a buffer, which holds the virtio header and the longest frame.
const BUFFER: usize = 1536;
const _: () = assert!(BUFFER >= 12 + FRAME_BYTES);

type Buffer = &'static mut [u8; BUFFER];

pub struct Nic {
    device: VirtIONetRaw<Dma, MmioTransport<'static>, QUEUE>,
    /// The buffers that the device holds, indexed by the token that the virtqueue gave for each.
    receiving: [Option<Buffer>; QUEUE],
    sending: [Option<(Buffer, usize)>; QUEUE],
    spare: [Option<Buffer>; QUEUE],
}

impl Nic {
    pub(super) fn probe(registers: Mapping, dma: &Dma) -> Option<Self> {
        let mut nic = Self {
            device: VirtIONetRaw::new(transport(registers, DeviceType::Network)?).ok()?,
            receiving: [const { None }; _],
            sending: [const { None }; _],
            spare: dma.buffers().each_mut().map(Some),
        };
        for buffer in dma.buffers::<BUFFER, QUEUE>() {
            nic.offer(buffer)?;
        }
        Some(nic)
    }

    /// Clears the interrupt. Take every waiting frame afterwards, or no further one will come.
    pub fn acknowledge(&mut self) {
        self.device.ack_interrupt();
    }

    /// Returns the link, which is always up on a virtual card.
    pub fn follow_link(&mut self) -> Option<Link> {
        Some(Link { megabits: 1000, full_duplex: true })
    }

    /// Copies the next frame into `to`. A frame that is bad or does not fit comes out empty.
    pub fn receive<'b>(&mut self, to: &'b mut [u8]) -> Option<&'b [u8]> {
        let token = self.device.poll_receive()?;
        let buffer = self.receiving.get_mut(usize::from(token))?.take()?;
        // SAFETY: `offer` got the token for this very buffer.
        let extent = unsafe { self.device.receive_complete(token, buffer) };
        let frame = extent.ok().and_then(|(header, length)| buffer.get(header..header + length));
        let frame = frame.filter(|frame| frame.len() <= to.len()).unwrap_or_default();
        let to = &mut to[..frame.len()];
        to.copy_from_slice(frame);
        self.offer(buffer);
        Some(to)
    }

    /// Sends a frame, or drops it if the device is not keeping up.
    pub fn send(&mut self, frame: &[u8]) -> Option<()> {
        // After an empty frame, QEMU's card never sends another.
        LENGTHS.contains(&frame.len()).then_some(())?;
        self.reclaim();
        let spare = self.spare.iter_mut().find(|spare| spare.is_some())?;
        let buffer = spare.as_mut()?;
        let header = self.device.fill_buffer_header(*buffer).ok()?;
        let length = header + frame.len();
        buffer.get_mut(header..length)?.copy_from_slice(frame);
        // SAFETY: The buffer rests in `sending` until the device gives the token back.
        let token = unsafe { self.device.transmit_begin(&buffer[..length]) }.ok()?;
        self.sending[usize::from(token)] = Some((spare.take()?, length));
        Some(())
    }

    fn offer(&mut self, buffer: Buffer) -> Option<()> {
        // SAFETY: The buffer rests in `receiving` until the device gives the token back.
        let token = unsafe { self.device.receive_begin(buffer) }.ok()?;
        self.receiving[usize::from(token)] = Some(buffer);
        Some(())
    }

    fn reclaim(&mut self) {
        while let Some(token) = self.device.poll_transmit()
            && let Some((buffer, length)) = self.sending[usize::from(token)].take()
            && let Some(spare) = self.spare.iter_mut().find(|spare| spare.is_none())
        {
            // SAFETY: `send` got the token for this very slice.
            let _ = unsafe { self.device.transmit_complete(token, &buffer[..length]) };
            *spare = Some(buffer);
        }
    }
}
