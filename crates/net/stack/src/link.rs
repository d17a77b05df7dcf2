//! Presents the driver's two rings to smoltcp as a network device.

use hydra_ring::{FRAME_BYTES, FrameRing};
use smoltcp::phy::{self, Checksum, Device, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

/// An Ethernet header and 1,500 bytes.
const LONGEST_FRAME: usize = 1514;

pub struct Link<'a> {
    /// Whether to send zeros as checksums, which a network card that computes them requires.
    pub card_fills_checksums: bool,
    received: FrameRing<'a>,
    buffer: [u8; FRAME_BYTES],
    outgoing: Outgoing<'a>,
}

struct Outgoing<'a> {
    ring: FrameRing<'a>,
    buffer: [u8; FRAME_BYTES],
    sent: bool,
}

impl<'a> Link<'a> {
    /// Creates a link that takes frames from `received` and puts frames into `to_send`.
    pub fn new(received: FrameRing<'a>, to_send: FrameRing<'a>) -> Self {
        let outgoing = Outgoing { ring: to_send, buffer: [0; _], sent: false };
        Self { card_fills_checksums: false, received, buffer: [0; _], outgoing }
    }

    /// Returns whether smoltcp has sent a frame since the last call.
    pub(crate) fn take_sent(&mut self) -> bool {
        core::mem::take(&mut self.outgoing.sent)
    }
}

pub struct RxToken<'t>(&'t [u8]);

pub struct TxToken<'t, 'a>(&'t mut Outgoing<'a>);

impl<'a> Device for Link<'a> {
    type RxToken<'t>
        = RxToken<'t>
    where
        Self: 't;
    type TxToken<'t>
        = TxToken<'t, 'a>
    where
        Self: 't;

    fn receive(&mut self, _: Instant) -> Option<(RxToken<'_>, TxToken<'_, 'a>)> {
        let length = self.received.pop(&mut self.buffer)?.1.len();
        let frame = &mut self.buffer[..length];
        crate::dhcp::repair_source_address(frame);
        Some((RxToken(frame), TxToken(&mut self.outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<TxToken<'_, 'a>> {
        Some(TxToken(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = LONGEST_FRAME;
        if self.card_fills_checksums {
            let checksums = &mut capabilities.checksum;
            [checksums.ipv4, checksums.udp, checksums.icmpv4] = [Checksum::Rx; 3];
        }
        capabilities
    }
}

impl phy::RxToken for RxToken<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, f: F) -> R {
        f(self.0)
    }
}

impl phy::TxToken for TxToken<'_, '_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, f: F) -> R {
        let Outgoing { ring, buffer, sent } = self.0;
        let result = f(&mut buffer[..length]);
        // A full ring drops the frame, as a congested network would. The driver is woken anyway.
        ring.push(0, &buffer[..length]);
        *sent = true;
        result
    }
}
