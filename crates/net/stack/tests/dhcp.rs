//! Tests the stack against a model of a DHCP server, over several leases.

use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU64;

use hydra_events::Event;
use hydra_identity::Settings;
use hydra_net::{Link, Stack, Storage};
use hydra_ring::{FrameRing, Ring};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress,
    IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket, UdpRepr,
};

const DEVICE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 15];
const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const DEVICE: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 15);
const NEAR: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const LEASE_S: u64 = 600;

#[derive(Clone, Copy, Debug)]
struct Server {
    address: Ipv4Addr,
    source: Ipv4Addr,
    prefix: u8,
    router: Option<Ipv4Addr>,
}

const PLAIN: Server = Server { address: NEAR, source: NEAR, prefix: 24, router: None };

/// What happened in three times the length of a lease.
#[derive(Debug, Default)]
struct History {
    events: Vec<Event>,
    /// The seconds at which the server granted or extended the lease.
    acknowledged: Vec<u64>,
}

fn memory() -> &'static [AtomicU64] {
    Vec::from_iter((0..8192).map(|_| AtomicU64::new(0))).leak()
}

impl Server {
    /// Answers ARP for the router's address, or for the server's if there is no router.
    fn answer_arp(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let packet = ArpPacket::new_checked(packet).unwrap();
        let asked = Ipv4Addr::from(<[u8; 4]>::try_from(packet.target_protocol_addr()).unwrap());
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: EthernetAddress(SERVER_MAC),
            source_protocol_addr: asked,
            target_hardware_addr: EthernetAddress(DEVICE_MAC),
            target_protocol_addr: DEVICE,
        };
        let mut bytes = vec![0; reply.buffer_len()];
        reply.emit(&mut ArpPacket::new_unchecked(&mut bytes));
        (asked == self.router.unwrap_or(self.address)).then_some(bytes)
    }

    fn answer_dhcp(&self, packet: &[u8]) -> Option<(DhcpMessageType, Vec<u8>)> {
        let ip = Ipv4Packet::new_checked(packet).unwrap();
        let udp = UdpPacket::new_checked(ip.payload()).unwrap();
        if udp.dst_port() != 67 || ![self.address, Ipv4Addr::BROADCAST].contains(&ip.dst_addr()) {
            return None;
        }
        let packet = DhcpPacket::new_checked(udp.payload()).unwrap();
        let request = DhcpRepr::parse(&packet).unwrap();
        let reply = DhcpRepr {
            message_type: match request.message_type {
                DhcpMessageType::Discover => DhcpMessageType::Offer,
                _ => DhcpMessageType::Ack,
            },
            your_ip: DEVICE,
            server_identifier: Some(self.address),
            subnet_mask: Some((u32::MAX << (32 - self.prefix)).into()),
            router: self.router,
            lease_duration: Some(LEASE_S as u32),
            ..request
        };
        let ports = UdpRepr { src_port: 67, dst_port: 68 };
        let checksums = ChecksumCapabilities::default();
        let header = Ipv4Repr {
            src_addr: self.source,
            dst_addr: DEVICE,
            next_header: IpProtocol::Udp,
            payload_len: ports.header_len() + reply.buffer_len(),
            hop_limit: 64,
        };
        let mut bytes = vec![0; header.buffer_len() + header.payload_len];
        let mut ip = Ipv4Packet::new_unchecked(&mut bytes);
        header.emit(&mut ip, &checksums);
        ports.emit(
            &mut UdpPacket::new_unchecked(ip.payload_mut()),
            &self.source.into(),
            &DEVICE.into(),
            reply.buffer_len(),
            |payload| reply.emit(&mut DhcpPacket::new_unchecked(payload)).unwrap(),
            &checksums,
        );
        Some((reply.message_type, bytes))
    }

    /// Polls a device ten times a second. The server falls silent at `until_s`.
    fn serve(&self, until_s: u64) -> History {
        let settings =
            Settings { mac: DEVICE_MAC, port: 7878.into(), ..zerocopy::FromZeros::new_zeroed() };
        let [to_device, from_device]: [FrameRing; 2] = [memory(), memory()].map(Ring::new);
        let link = Link::new(to_device, from_device);
        let attest = hydra_channel::Channel::new(memory(), memory());
        let mut stack = Stack::new(&settings, Box::leak(Box::new(Storage::EMPTY)), link, attest, 0);
        let mut history = History::default();
        for tenth in 0..3 * LEASE_S * 10 {
            history.events.extend(stack.poll(tenth * 100_000_000).event);
            while let Some((_, frame)) = from_device.pop(&mut [0; _]) {
                let kind = &frame[12..14];
                let packet = &frame[14..];
                let reply = match kind {
                    _ if tenth >= until_s * 10 => None,
                    [8, 6] => self.answer_arp(packet),
                    _ => self.answer_dhcp(packet).map(|(kind, reply)| {
                        if kind == DhcpMessageType::Ack {
                            history.acknowledged.push(tenth / 10);
                        }
                        reply
                    }),
                };
                if let Some(reply) = reply {
                    assert!(to_device.push(0, &[&DEVICE_MAC, &SERVER_MAC, kind, &reply].concat()));
                }
            }
        }
        history
    }
}

fn listening() -> Event {
    Event::Listening("10.0.0.15:7878".parse().unwrap())
}

#[test]
fn a_lease_is_renewed_at_half_time_wherever_the_server_is() {
    for server in [
        PLAIN,
        Server { router: Some(NEAR), ..PLAIN },
        Server { address: FAR, source: FAR, router: Some(NEAR), ..PLAIN },
        // The next two servers are outside the subnet, and name no router.
        Server { address: FAR, source: FAR, ..PLAIN },
        Server { prefix: 32, ..PLAIN },
        Server { source: Ipv4Addr::UNSPECIFIED, ..PLAIN },
    ] {
        let history = server.serve(3 * LEASE_S);
        assert_eq!(history.events, [Event::WaitingForDhcp, listening()], "{server:?}");
        let gaps: Vec<_> = history.acknowledged.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let is_half_time = |gap: &u64| gap.abs_diff(LEASE_S / 2) <= 2;
        assert!(gaps.len() == 5 && gaps.iter().all(is_half_time), "{server:?}: {history:?}");
    }
}

#[test]
fn a_server_with_no_address_at_all_is_ignored() {
    let nowhere = Ipv4Addr::UNSPECIFIED;
    let history = Server { address: nowhere, source: nowhere, ..PLAIN }.serve(3 * LEASE_S);
    assert_eq!(history.events, [Event::WaitingForDhcp]);
}

#[test]
fn a_lease_that_nobody_renews_is_given_up() {
    for server in [PLAIN, Server { address: FAR, source: FAR, ..PLAIN }] {
        let expected = [Event::WaitingForDhcp, listening(), Event::WaitingForDhcp];
        assert_eq!(server.serve(10).events, expected);
    }
}
