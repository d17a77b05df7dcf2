//! The UDP sockets that all devices share.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hydra_protocol::{Datagram, MAX_DATAGRAM, Nonce};
use rustix::net::{SendFlags, sendto};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, timeout_at};

use super::Shared;
use super::check_in::CheckInHandler;
use crate::sync::lock;
use hydra_verifier_core::{Error, Transport, exchange_id};

/// The size to ask for each socket buffer. The kernel may give less.
const BUFFER_BYTES: usize = 4 << 20;

/// How many datagrams may wait for one attempt.
const QUEUE_LENGTH: usize = 32;

/// How many datagrams are taken in one round of the runtime's tasks.
const MOST_AT_ONCE: usize = 4096;

type Arrival = Box<(SocketAddr, Datagram)>;

pub struct Sockets {
    /// One for each address family that the host has. The families in `--udp` come first.
    families: Vec<Family>,
    /// The attempt that is waiting for the answers to each exchange.
    routes: Mutex<HashMap<Nonce, mpsc::Sender<Arrival>>>,
}

struct Family {
    /// The address of `main`.
    address: SocketAddr,
    /// Check-ins come here, so a NAT lets through what is sent from here.
    main: UdpSocket,
    /// Sends to devices that have fallen silent. Datagrams to a neighbour that does not answer ARP
    /// stay in their socket's buffer for seconds, and would crowd out those to the other devices.
    spare: UdpSocket,
}

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub by_spare_socket: bool,
}

impl Family {
    fn bind(address: SocketAddr) -> io::Result<Self> {
        let bind = |address: SocketAddr| {
            let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
            if address.is_ipv6() {
                socket.set_only_v6(true)?;
            }
            socket.set_nonblocking(true)?;
            let _ = socket.set_recv_buffer_size(BUFFER_BYTES);
            let _ = socket.set_send_buffer_size(BUFFER_BYTES);
            socket.bind(&address.into())?;
            UdpSocket::from_std(socket.into())
        };
        let main = bind(address)?;
        let mut any_port = address;
        any_port.set_port(0);
        Ok(Self { address: main.local_addr()?, main, spare: bind(any_port)? })
    }
}

/// Returns the address to bind in the other family, if the user has named only `given`.
fn other_family(given: SocketAddr) -> IpAddr {
    match (given.is_ipv4(), given.ip().is_loopback()) {
        (true, true) => Ipv6Addr::LOCALHOST.into(),
        (true, false) => Ipv6Addr::UNSPECIFIED.into(),
        (false, true) => Ipv4Addr::LOCALHOST.into(),
        (false, false) => Ipv4Addr::UNSPECIFIED.into(),
    }
}

/// Starts the tasks that hand each datagram to the attempt which awaits it, or else to `check_ins`.
pub fn receive(shared: &Arc<Shared>, check_ins: CheckInHandler, tasks: &mut JoinSet<Result<()>>) {
    let check_ins = Arc::new(check_ins);
    for index in 0..shared.sockets.families.len() {
        let shared = shared.clone();
        let check_ins = check_ins.clone();
        tasks.spawn(async move {
            let Family { main, spare, .. } = &shared.sockets.families[index];
            let receive = |socket| shared.sockets.receive_on(socket, &check_ins);
            tokio::join!(receive(main), receive(spare)).0
        });
    }
}

impl Sockets {
    pub fn bind(addresses: &[SocketAddr]) -> Result<Self> {
        let mut families = Vec::<Family>::new();
        for given in addresses {
            let mut address = *given;
            address.set_ip(given.ip().to_canonical());
            let is_new = families.iter().all(|other| other.address.is_ipv4() != address.is_ipv4());
            ensure!(is_new, "give --udp at most once for IPv4 and once for IPv6");
            families
                .push(Family::bind(address).with_context(|| format!("cannot use --udp {given}"))?);
        }
        if let [Family { address, .. }] = families[..] {
            // Bind the other family too, on the same port if that is free. The host may lack it.
            let bind = |port: u16| Family::bind(SocketAddr::new(other_family(address), port));
            families.extend(bind(address.port()).or_else(|_| bind(0)));
        }
        Ok(Self { families, routes: Mutex::default() })
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.families.iter().map(|family| family.address).collect()
    }

    async fn receive_on(&self, socket: &UdpSocket, check_ins: &CheckInHandler) -> Result<()> {
        // The extra byte keeps an oversized datagram from being cut down to a valid one.
        let mut buffer = [0; MAX_DATAGRAM + 1];
        loop {
            socket.readable().await?;
            // Drain the socket before any other task runs. A poller asks again for an answer that
            // is left waiting, so a busy watcher would only grow busier.
            for _ in 0..MOST_AT_ONCE {
                match socket.try_recv_from(&mut buffer) {
                    Ok((length, from)) => self.route(&buffer[..length], from, check_ins),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    // Any other error concerns an earlier send, which is retried anyway.
                    Err(_) => {}
                }
            }
            yield_now().await;
        }
    }

    fn route(&self, datagram: &[u8], from: SocketAddr, check_ins: &CheckInHandler) {
        let Ok(datagram) = Datagram::from_slice(datagram) else { return };
        match exchange_id(&datagram).and_then(|id| lock(&self.routes).get(&id).cloned()) {
            Some(attempt) => _ = attempt.try_send(Box::new((from, datagram))),
            None => {
                if let Some(hello) = check_ins.receive(&datagram, from) {
                    let _ = self.send(&hello, Peer { address: from, by_spare_socket: false });
                }
            }
        }
    }

    /// Sends without waiting. A datagram that finds no room is lost, and is retried like any other.
    fn send(&self, datagram: &[u8], Peer { address, by_spare_socket }: Peer) -> io::Result<()> {
        let family = self.families.iter().find(|f| f.address.is_ipv4() == address.is_ipv4());
        let family = family.ok_or_else(|| io::Error::other("it lacks that address family"))?;
        let socket = if by_spare_socket { &family.spare } else { &family.main };
        sendto(socket.as_fd(), datagram, SendFlags::empty(), &address)?;
        Ok(())
    }

    pub fn transport(&self, peers: Vec<Peer>, limit: Duration) -> SharedTransport<'_> {
        let (sender, arrivals) = mpsc::channel(QUEUE_LENGTH);
        SharedTransport {
            sockets: self,
            peers,
            start: Instant::now(),
            limit,
            sender,
            arrivals,
            routes: Vec::new(),
            last_from: None,
            reported_from: None,
            send_error: None,
        }
    }
}

/// One attempt's share of the sockets.
pub struct SharedTransport<'a> {
    sockets: &'a Sockets,
    pub peers: Vec<Peer>,
    start: Instant,
    limit: Duration,
    sender: mpsc::Sender<Arrival>,
    arrivals: mpsc::Receiver<Arrival>,
    routes: Vec<Nonce>,
    last_from: Option<SocketAddr>,
    /// The peer that a fresh report came from.
    pub reported_from: Option<SocketAddr>,
    send_error: Option<String>,
}

impl SharedTransport<'_> {
    /// Extends the attempt's limit to `time` from now, unless the limit is already later.
    pub fn allow(&mut self, time: Duration) {
        self.limit = self.limit.max(self.start.elapsed() + time);
    }

    /// Returns how long ago the attempt's limit passed.
    pub fn overtime(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.limit)
    }
}

impl Transport for SharedTransport<'_> {
    fn now(&self) -> Option<Duration> {
        Some(self.start.elapsed()).filter(|now| *now < self.limit)
    }

    fn send(&mut self, datagram: &[u8]) {
        if let Some(id) = exchange_id(datagram)
            && lock(&self.sockets.routes).insert(id, self.sender.clone()).is_none()
        {
            self.routes.push(id);
        }
        let sent = self.peers.iter().map(|peer| self.sockets.send(datagram, *peer));
        self.send_error = sent.reduce(Result::or).and_then(Result::err).map(|e| e.to_string());
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        let arrival = timeout_at(self.start + until.min(self.limit), self.arrivals.recv()).await;
        let (from, datagram) = arrival.ok().flatten().map(|arrival| *arrival).unzip();
        self.last_from = from;
        Ok(datagram)
    }

    fn reported(&mut self) {
        self.reported_from =
            self.last_from.filter(|from| self.peers.iter().any(|p| p.address == *from));
    }

    fn send_error(&self) -> Option<String> {
        self.send_error.clone()
    }
}

impl Drop for SharedTransport<'_> {
    fn drop(&mut self) {
        let mut routes = lock(&self.sockets.routes);
        self.routes.iter().for_each(|id| _ = routes.remove(id));
    }
}
