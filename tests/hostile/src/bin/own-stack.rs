//! An application that drives the network card, the disk and the entropy source itself.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "maps regions")]

use core::sync::atomic::AtomicU64;

use hydra_channel::{BOOT_ID_LABEL, RING_BYTES, boot_id_words};
use hydra_drivers::board::{self, Nic};
use hydra_identity::{Record, Settings};
use hydra_manifest::Hardware;
use hydra_microkit::{Channel, Clock, Domain, Mapping, Message, variable};
use hydra_net::{Link, Stack, Storage};
use hydra_ring::{FRAME_BYTES, FrameRing};
use static_cell::StaticCell;
use zerocopy::FromZeros;

const IRQ: Channel = Channel::new(0);
const ATTEST: Channel = Channel::new(5);

static FRAMES: [[AtomicU64; 2048]; 2] = [const { [const { AtomicU64::new(0) }; _] }; _];

hydra_microkit::domain!(OwnStack);

struct OwnStack {
    nic: Nic,
    stack: Stack<'static>,
    boot_id: [u64; 3],
}

impl Domain for OwnStack {
    fn init() -> Self {
        static STORAGE: StaticCell<Storage> = StaticCell::new();
        // SAFETY: `integrate` sets each symbol to a mapping of at least this size.
        let mapped = |address, size: usize| unsafe { Mapping::new(address, size as u64) }.unwrap();
        let [requests, replies] = [variable!("hydra_requests"), variable!("hydra_replies")]
            .map(|at| mapped(at, RING_BYTES).into_shared());
        let settings: &Settings =
            mapped(variable!("hydra_network"), 4096).into_constant::<Record>().open().unwrap();

        let hardware = Hardware { dma: 0xb000_0000.into(), ..Hardware::new_zeroed() };
        let [[salt, _], _] = board::entropy(&hardware).unwrap();
        let mut disk = board::disk(&hardware);
        let id = hydra_boot_id::next(&mut disk, Some([salt, [0; _]])).unwrap();
        let Some(nic) = board::nic(&hardware, settings.mac) else { panic!() };
        let link = Link::new(FrameRing::new(&FRAMES[0]), FrameRing::new(&FRAMES[1]));
        let attest = hydra_channel::Channel::new(requests, replies);
        let stack = Stack::new(settings, STORAGE.init(Storage::EMPTY), link, attest, 0);
        Self { nic, stack, boot_id: boot_id_words(id.count.get(), zerocopy::transmute!(id.salt)) }
    }

    fn notified(&mut self, channel: Channel) {
        if channel == IRQ {
            self.nic.acknowledge();
            IRQ.ack_irq();
        }
        let mut buffer = [0; FRAME_BYTES];
        while let Some(frame) = self.nic.receive(&mut buffer) {
            FrameRing::new(&FRAMES[0]).push(0, frame);
        }
        if self.stack.poll(Clock::default().now_ns()).requests {
            ATTEST.notify();
        }
        while let Some((_, frame)) = FrameRing::new(&FRAMES[1]).pop(&mut buffer) {
            self.nic.send(frame);
        }
    }

    fn called(&mut self, _attest: Channel, _: Message) -> Message {
        Message { label: BOOT_ID_LABEL, ..Message::with_value(&self.boot_id) }
    }
}
