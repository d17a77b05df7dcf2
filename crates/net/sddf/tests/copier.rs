//! Tests the copier. The tests play both virtualisers and the net domain.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hydra_ring::{FRAME_BYTES, FrameRing};
use hydra_sddf::{BUFFER_BYTES, Buffer, Copier, Port, Queue, SEND_BUFFERS, Wake};

fn memory(bytes: usize) -> &'static [AtomicU64] {
    Vec::from_iter((0..bytes / 8).map(|_| AtomicU64::new(0))).leak()
}

fn port(buffers: u16) -> Port<'static> {
    let queue = || Queue::new(memory(Queue::bytes_for(buffers.into())), buffers).unwrap();
    Port { free: queue(), active: queue(), data: memory(usize::from(buffers) * BUFFER_BYTES) }
}

struct Rig {
    copier: Copier<'static>,
    receive: Port<'static>,
    transmit: Port<'static>,
    received: FrameRing<'static>,
    to_send: FrameRing<'static>,
    net_memory: [&'static [AtomicU64]; 2],
}

impl Rig {
    fn new() -> Self {
        let net_memory = [memory(0x2000), memory(0x2_0000)];
        let [received, to_send] = net_memory.map(FrameRing::new);
        let receive = port(16);
        let transmit = port(SEND_BUFFERS);
        let copier = Copier::new((receive, received), (to_send, transmit));
        Self { copier, receive, transmit, received, to_send, net_memory }
    }

    fn run(&mut self) -> Vec<Wake> {
        std::iter::from_fn(|| self.copier.step()).collect()
    }
}

fn bytes(port: Port, Buffer { offset, length }: Buffer) -> Vec<u8> {
    let words = port.data[offset as usize / 8..].iter();
    words.flat_map(|word| word.load(Relaxed).to_le_bytes()).take(length.into()).collect()
}

#[test]
fn a_queue_has_sddfs_layout_and_asks_for_a_signal_only_when_empty() {
    let memory = memory(Queue::bytes_for(2));
    let words = || Vec::from_iter(memory.iter().map(|word| word.load(Relaxed)));
    let queue = Queue::new(memory, 2).unwrap();
    let buffer = Buffer { offset: 0x800, length: 60 };
    // Both counts are about to wrap.
    memory[0].store(0xffff_ffff, Relaxed);
    assert_eq!([(); 3].map(|()| queue.push(buffer)), [true, true, false]);
    assert_eq!(words(), [0xffff_0001, 0x800, 60, 0x800, 60]);
    assert_eq!([(); 2].map(|()| queue.take_signal_request()), [true, false]);
    assert_eq!([(); 2].map(|()| queue.pop()), [Some(buffer); 2]);
    assert_eq!(words()[0], 0x1_0001_0001);
    assert_eq!((queue.pop(), words()[0]), (None, 0x0001_0001));
    assert!([0, 3, 4].iter().all(|capacity| Queue::new(memory, *capacity).is_none()));
}

#[test]
fn frames_of_every_length_pass_both_ways_whole() {
    let mut rig = Rig::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for length in 14..=1514 {
        rig.receive.data.iter().for_each(|word| word.store(rng.u64(..), Relaxed));
        let buffer = Buffer { offset: u64::from(length % 16) * 2048, length };
        let frame = bytes(rig.receive, buffer);
        assert!(rig.receive.active.push(buffer) && rig.to_send.push(0, &frame));
        assert_eq!(rig.run(), [Wake { net: true, receive: true, transmit: true }]);
        assert_eq!(rig.received.pop(&mut [0; FRAME_BYTES]).unwrap().1, frame);
        let sent = rig.transmit.active.pop().unwrap();
        assert_eq!(bytes(rig.transmit, sent), frame);
        assert!(rig.transmit.free.push(sent));
        assert_eq!([(); 2].map(|()| rig.receive.free.pop()), [Some(buffer), None]);
        assert_eq!(rig.transmit.active.pop(), None);
    }
}

#[test]
fn every_receive_buffer_goes_back_though_net_reads_nothing() {
    let mut rig = Rig::new();
    let lengths = [2048, 1521].into_iter().chain([100; 14]);
    let buffers =
        Vec::from_iter((0..).zip(lengths).map(|(n, length)| Buffer { offset: n * 2048, length }));
    assert!(buffers.iter().all(|buffer| rig.receive.active.push(*buffer)));
    assert_eq!(rig.run().iter().filter(|wake| wake.net).count(), 5, "what its ring holds");
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| rig.receive.free.pop())), buffers);
}

#[test]
fn frames_wait_for_a_transmit_buffer_and_the_copier_asks_to_be_told() {
    let mut rig = Rig::new();
    (0..=SEND_BUFFERS).for_each(|n| assert!(rig.to_send.push(0, &[n as u8; 60])));
    assert_eq!(rig.run().len(), usize::from(SEND_BUFFERS));
    let first = rig.transmit.active.pop().unwrap();
    assert!(rig.transmit.free.push(first) && rig.transmit.free.take_signal_request());
    assert_eq!(rig.run().len(), 1);
    assert_eq!(bytes(rig.transmit, first), [SEND_BUFFERS as u8; 60]);
}

#[test]
fn whatever_net_writes_the_virtualisers_get_only_proper_buffers() {
    let mut rig = Rig::new();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut sent = 0;
    for _ in 0..300 {
        for word in rig.net_memory.into_iter().flatten() {
            word.store([rng.u64(..), rng.u64(..20), rng.u64(..1600)][rng.usize(..3)], Relaxed);
        }
        let buffer = Buffer { offset: rng.u64(..16) * 2048, length: 60 };
        rig.receive.active.push(buffer);
        rig.run();
        assert_eq!([(); 2].map(|()| rig.receive.free.pop()), [Some(buffer), None]);
        while let Some(buffer) = rig.transmit.active.pop() {
            assert!(buffer.offset % 2048 == 0 && buffer.offset / 2048 < SEND_BUFFERS.into());
            assert!((14..=1514).contains(&buffer.length) && rig.transmit.free.push(buffer));
            sent += 1;
        }
    }
    assert!(sent > 50, "{sent}");
}
