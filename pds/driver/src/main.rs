//! The devices that can do DMA: the network card, the boot counter's disk and the entropy source.
//!
//! DMA reaches all of RAM, so this domain is trusted. It copies frames and never looks into them.
#![no_std]
#![no_main]

use hydra_boot_id::BootId;
use hydra_drivers::virtio::{self, Disk, Dma, Nic};
use hydra_events::{Event, EventRing};
use hydra_microkit::{Channel, Domain, Message, mapping};
use hydra_ring::{FRAME_BYTES, FrameRing};

const IRQ: Channel = Channel::new(0);
const NET: Channel = Channel::new(1);
const CONSOLE: Channel = Channel::new(3);

hydra_microkit::domain!(Driver);

struct Driver {
    boot_id: Option<BootId>,
    nic: Option<Nic>,
    received: FrameRing<'static>,
    to_send: FrameRing<'static>,
    buffer: [u8; FRAME_BYTES],
}

impl Domain for Driver {
    fn init() -> Self {
        let dma = Dma::new(mapping!("dma"));
        let entropy = virtio::entropy(mapping!("rng"), &dma);
        let boot_id = hydra_boot_id::next(&mut Disk::probe(mapping!("disk"), &dma), entropy);
        let nic = Nic::probe(mapping!("nic"), &dma);
        if nic.is_none() {
            EventRing::new(mapping!("events").into_shared()).push(Event::NoNetworkCard);
            CONSOLE.notify();
        }
        Self {
            boot_id,
            nic,
            received: FrameRing::new(mapping!("received").into_shared()),
            to_send: FrameRing::new(mapping!("to_send").into_shared()),
            buffer: [0; _],
        }
    }

    fn notified(&mut self, channel: Channel) {
        let Some(nic) = &mut self.nic else { return };
        if channel == IRQ {
            nic.acknowledge();
            IRQ.ack_irq();
        }
        // One frame each way per turn, so that a flood in one direction cannot block the other.
        loop {
            let received = nic.receive(|frame| self.received.push(0, frame)).is_some();
            let sent = self.to_send.pop(&mut self.buffer).map(|(_, frame)| nic.send(frame));
            if received {
                NET.notify();
            } else if sent.is_none() {
                break;
            }
        }
    }

    fn called(&mut self, _attest: Channel, _: Message) -> Message {
        self.boot_id.as_ref().map(Message::with_value).unwrap_or_default()
    }
}
