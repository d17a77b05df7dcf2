//! The net domain's IP stack, which carries UDP, ping and DHCP between the driver and attest.
//!
//! This code is untrusted, and never parses an attestation message. Each datagram is labelled with
//! its sender's address, and attest puts the same label on the reply.
#![no_std]

mod dhcp;
mod link;

pub use link::Link;

use core::net::{Ipv4Addr, SocketAddrV4};

use hydra_channel::{Channel, DATAGRAM_BYTES};
use hydra_events::Event;
use hydra_identity::{Settings, specified};
use hydra_protocol::{CHECK_IN_INTERVAL_NS, check_in};

use smoltcp::iface::{
    Config, Interface, PollIngressSingleResult, SocketHandle, SocketSet, SocketStorage,
};
use smoltcp::socket::{dhcpv4, udp};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, IpAddress, IpEndpoint, Ipv4Cidr};

/// The number of datagrams that the socket can hold in each direction.
const QUEUE: usize = 16;

/// How long queued replies may wait. Without a limit, a reply to a host that never answers ARP
/// would block the queue for ever. smoltcp sends ARP once a second, so this allows a second try.
const SEND_TIMEOUT: Duration = Duration::from_millis(1500);

/// The memory that a [`Stack`] borrows.
pub struct Storage<'a> {
    sockets: [SocketStorage<'a>; 2],
    metadata: [[udp::PacketMetadata; QUEUE]; 2],
    payloads: [[u8; QUEUE * DATAGRAM_BYTES]; 2],
}

impl Storage<'_> {
    pub const EMPTY: Self = Self {
        sockets: [SocketStorage::EMPTY; _],
        metadata: [[udp::PacketMetadata::EMPTY; _]; _],
        payloads: [[0; _]; _],
    };
}

/// The results of a poll, which tell the caller whom to notify.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// The driver has frames to send.
    pub frames: bool,
    /// Attest has datagrams to read.
    pub requests: bool,
    /// Set if the device's address has changed.
    pub event: Option<Event>,
}

pub struct Stack<'a> {
    link: Link<'a>,
    attest: Channel<'a>,
    interface: Interface,
    sockets: SocketSet<'a>,
    udp: SocketHandle,
    dhcp: Option<SocketHandle>,
    settings: Settings,
    /// The time of the next check-in, or `None` while the device has no address.
    check_in_at_ns: Option<u64>,
    event: Option<Event>,
    /// When the socket last sent something or had nothing to send.
    unblocked_at: Instant,
}

impl<'a> Stack<'a> {
    /// Creates a stack. A later poll reports its address as an event.
    pub fn new(
        settings: &Settings,
        storage: &'a mut Storage<'a>,
        mut link: Link<'a>,
        attest: Channel<'a>,
        now_ns: u64,
    ) -> Self {
        let mut config = Config::new(EthernetAddress(settings.mac).into());
        // The seed only makes DHCP's transaction ids. The MAC address keeps two devices' ids apart.
        config.random_seed = settings.mac.iter().fold(now_ns, |seed, b| seed << 8 ^ u64::from(*b));
        let interface = Interface::new(config, &mut link, instant(now_ns));

        let [rx, tx] = &mut storage.metadata;
        let [rx_bytes, tx_bytes] = &mut storage.payloads;
        let mut sockets = SocketSet::new(&mut storage.sockets[..]);
        let udp = sockets.add(udp::Socket::new(
            udp::PacketBuffer::new(&mut rx[..], &mut rx_bytes[..]),
            udp::PacketBuffer::new(&mut tx[..], &mut tx_bytes[..]),
        ));
        let address = specified(settings.address).map(|ip| Ipv4Cidr::new(ip, settings.prefix));
        let dhcp = address.is_none().then(|| sockets.add(dhcpv4::Socket::new()));

        let mut stack = Self {
            link,
            attest,
            interface,
            sockets,
            udp,
            dhcp,
            settings: *settings,
            check_in_at_ns: None,
            event: None,
            unblocked_at: instant(now_ns),
        };
        stack.configure(address, specified(settings.gateway));
        stack
    }

    /// Processes waiting frames and replies. Call it on each notification, and ten times a second.
    pub fn poll(&mut self, now_ns: u64) -> Activity {
        let now = instant(now_ns);
        let mut requests = false;
        self.interface.poll_maintenance(now);
        loop {
            let ingress =
                self.interface.poll_ingress_single(now, &mut self.link, &mut self.sockets);
            self.follow_dhcp();
            requests |= self.pass_requests();
            self.check_in(now_ns);
            self.send_replies(now);
            if ingress == PollIngressSingleResult::None {
                let frames = self.link.take_sent();
                return Activity { frames, requests, event: self.event.take() };
            }
        }
    }

    /// Sends a check-in if one is due. It uses the port for requests, so that NAT lets those in.
    fn check_in(&mut self, now_ns: u64) {
        if let Some(to) = self.settings.check_in()
            && self.check_in_at_ns.is_some_and(|at_ns| at_ns <= now_ns)
        {
            self.check_in_at_ns = Some(now_ns + CHECK_IN_INTERVAL_NS);
            let socket = self.sockets.get_mut::<udp::Socket>(self.udp);
            // If the queue is full, the next check-in will do.
            let _ = socket.send_slice(&check_in(&self.settings.id), IpEndpoint::from(to));
        }
    }

    fn follow_dhcp(&mut self) {
        match self.dhcp.and_then(|dhcp| self.sockets.get_mut::<dhcpv4::Socket>(dhcp).poll()) {
            Some(dhcpv4::Event::Configured(lease)) => {
                let address = lease.address;
                let gateway = lease.router;
                let wider = dhcp::subnet_with_server(&lease);
                self.configure(Some(address), gateway);
                self.interface.update_ip_addrs(|subnets| subnets.extend(wider.map(Into::into)));
            }
            Some(dhcpv4::Event::Deconfigured) => self.configure(None, None),
            None => {}
        }
    }

    fn configure(&mut self, address: Option<Ipv4Cidr>, gateway: Option<Ipv4Addr>) {
        self.interface.update_ip_addrs(|addresses| {
            *addresses = address.into_iter().map(Into::into).collect();
        });
        let routes = self.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(gateway) = gateway {
            routes.add_default_ipv4_route(gateway).expect("the table was just emptied");
        }
        self.reopen_socket();
        self.check_in_at_ns = address.map(|_| 0);
        self.event = Some(address.map_or(Event::WaitingForDhcp, |address| {
            Event::Listening(SocketAddrV4::new(address.address(), self.settings.port.get()))
        }));
    }

    fn reopen_socket(&mut self) {
        let socket = self.sockets.get_mut::<udp::Socket>(self.udp);
        socket.close();
        socket.bind(self.settings.port.get()).expect("hydra-image refuses port zero");
    }

    fn pass_requests(&mut self) -> bool {
        let mut passed = false;
        while let Ok((datagram, from)) = self.sockets.get_mut::<udp::Socket>(self.udp).recv() {
            let IpEndpoint { addr: IpAddress::Ipv4(ip), port } = from.endpoint;
            let label = u64::from(ip.to_bits()) << u16::BITS | u64::from(port);
            passed |= self.attest.deliver(label, datagram);
        }
        passed
    }

    fn send_replies(&mut self, now: Instant) {
        let mut buffer = [0; DATAGRAM_BYTES];
        loop {
            let socket = self.sockets.get_mut::<udp::Socket>(self.udp);
            while socket.can_send()
                && let Some((label, reply)) = self.attest.take_reply(&mut buffer)
            {
                let to =
                    SocketAddrV4::new(Ipv4Addr::from((label >> u16::BITS) as u32), label as u16);
                // If the queue is full, the verifier will retransmit its request.
                let _ = socket.send_slice(reply, IpEndpoint::from(to));
            }
            let before = socket.send_queue();
            self.interface.poll_egress(now, &mut self.link, &mut self.sockets);
            let after = self.sockets.get::<udp::Socket>(self.udp).send_queue();

            let timed_out = now - self.unblocked_at > SEND_TIMEOUT;
            if after == before && after > 0 && timed_out {
                self.reopen_socket();
            }
            if after < before || after == 0 || timed_out {
                self.unblocked_at = now;
            }
            if after == before {
                break;
            }
        }
    }
}

fn instant(now_ns: u64) -> Instant {
    Instant::from_micros((now_ns / 1000) as i64)
}
