//! Tests the stack with frames that are built byte by byte.

use std::sync::atomic::AtomicU64;

use hydra_events::Event;
use hydra_identity::Settings;
use hydra_net::{Link, Stack, Storage};
use hydra_ring::{DatagramRing, FrameRing, Ring};

const DEVICE: u8 = 15;

struct Rig {
    stack: Stack<'static>,
    wire: [FrameRing<'static>; 2],
    attest: [DatagramRing<'static>; 2],
}

fn memory() -> &'static [AtomicU64] {
    Vec::from_iter((0..8192).map(|_| AtomicU64::new(0))).leak()
}

fn mac(host: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, host]
}

fn ip(host: u8) -> [u8; 4] {
    [10, 0, 0, host]
}

fn arp_request(from: u8) -> Vec<u8> {
    let head = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
    [&[0xff; 6][..], &mac(from), &head, &mac(from), &ip(from), &[0; 6], &ip(DEVICE)].concat()
}

/// Builds a datagram from port 0x1234 to port 7878, without a UDP checksum.
fn udp(from: u8, payload: &[u8]) -> Vec<u8> {
    let length = |header: usize| ((header + payload.len()) as u16).to_be_bytes();
    let fields = [0, 0, 0, 0, 64, 17, 0, 0];
    let mut header = [&[0x45, 0][..], &length(28), &fields, &ip(from), &ip(DEVICE)].concat();
    smoltcp::wire::Ipv4Packet::new_unchecked(&mut header).fill_checksum();
    let ports = [0x12, 0x34, 0x1e, 0xc6];
    [&mac(DEVICE)[..], &mac(from), &[8, 0], &header, &ports, &length(8), &[0, 0], payload].concat()
}

impl Rig {
    fn new() -> Self {
        Self::with_card(false)
    }

    fn with_card(fills_checksums: bool) -> Self {
        let blank = zerocopy::FromZeros::new_zeroed();
        let port = 7878.into();
        let settings =
            Settings { mac: mac(DEVICE), port, address: ip(DEVICE), prefix: 24, ..blank };
        let wire = [memory(), memory()].map(Ring::new);
        let shared = [memory(), memory()];
        let service = hydra_channel::Channel::new(shared[0], shared[1]);
        let attest = shared.map(Ring::new);
        let storage = Box::leak(Box::new(Storage::EMPTY));
        let mut link = Link::new(wire[0], wire[1]);
        link.card_fills_checksums = fills_checksums;
        let mut stack = Stack::new(&settings, storage, link, service, 0);
        assert_eq!(stack.poll(0).event, Some(Event::Listening("10.0.0.15:7878".parse().unwrap())));
        Self { stack, wire, attest }
    }

    /// Delivers frames, echoes what reaches attest, and returns the frames that leave.
    fn echo(&mut self, millisecond: u64, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        frames.iter().for_each(|frame| assert!(self.wire[0].push(0, frame)));
        self.stack.poll(millisecond * 1_000_000);
        while let Some((label, datagram)) = self.attest[0].pop(&mut [0; _]) {
            self.attest[1].push(label, datagram);
        }
        self.stack.poll(millisecond * 1_000_000);
        std::iter::from_fn(|| self.wire[1].pop(&mut [0; _]).map(|(_, f)| f.to_vec())).collect()
    }
}

#[test]
fn each_reply_returns_to_its_sender() {
    let mut rig = Rig::new();
    assert_eq!(rig.echo(0, &[arp_request(1), arp_request(2)]).len(), 2);
    let frames = rig.echo(1, &[udp(1, b"one"), udp(2, b"two")]);
    let seen: Vec<_> = frames.iter().map(|f| (f[33], &f[36..38], &f[42..])).collect();
    assert_eq!(seen, [(1, &[0x12, 0x34][..], &b"one"[..]), (2, &[0x12, 0x34], b"two")]);
}

#[test]
fn checksums_are_left_blank_only_for_a_card_that_fills_them_in() {
    for fills_checksums in [false, true] {
        let mut rig = Rig::with_card(fills_checksums);
        rig.echo(0, &[arp_request(1)]);
        let mut damaged = udp(1, b"damaged");
        damaged[24] ^= 1;
        let [frame] = &rig.echo(1, &[damaged, udp(1, b"whole")])[..] else { panic!() };
        let is_blank = [24, 40].map(|at| frame[at..at + 2] == [0, 0]);
        assert_eq!((&frame[42..], is_blank), (&b"whole"[..], [fills_checksums; 2]));
    }
}

#[test]
fn an_oversized_datagram_is_dropped_and_not_cut() {
    let mut rig = Rig::new();
    rig.echo(0, &[arp_request(1)]);
    let frames = rig.echo(1, &[udp(1, &[7; 1400]), udp(1, b"small")]);
    assert_eq!(frames.iter().map(|frame| &frame[42..]).collect::<Vec<_>>(), [b"small"]);
}

#[test]
fn a_sender_that_vanishes_does_not_block_the_others_for_good() {
    let mut rig = Rig::new();
    rig.echo(0, &[arp_request(1), udp(99, b"never answers ARP")]);
    let answered = (1..40).find(|tenth| {
        rig.echo(tenth * 100, &[udp(1, b"honest")]).iter().any(|f| f.ends_with(b"honest"))
    });
    assert!(matches!(answered, Some(16..=21)), "answered after {answered:?} tenths of a second");
}
