//! The UDP sockets that all devices share.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_protocol::{Datagram, MAX_DATAGRAM, Nonce};
use rustix::net::{SendFlags, sendto, sockopt};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::check_in::CheckInHandler;
use crate::fleet::health::lock;
use crate::{Error, Transport, exchange_id};

/// Asked of the kernel, which may give less.
const BUFFER_BYTES: usize = 4 << 20;

/// Datagrams that may wait for one device's task.
const QUEUE: usize = 16;

type Arrival = Box<(SocketAddr, Datagram)>;

pub struct Sockets {
    /// Check-ins come here, so a NAT lets through what is sent from here.
    main: UdpSocket,
    /// For devices that have fallen silent. Datagrams to a neighbour that does not answer ARP stay
    /// in their socket's buffer for seconds, and would crowd out those to the rest.
    spare: UdpSocket,
    dual_stack: bool,
    routes: Mutex<HashMap<Nonce, mpsc::Sender<Arrival>>>,
}

/// An address at which to try a device.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub by_spare_socket: bool,
}

impl Sockets {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let bind = |address: SocketAddr| -> io::Result<UdpSocket> {
            let socket = std::net::UdpSocket::bind(address)?;
            socket.set_nonblocking(true)?;
            let _ = sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES);
            let _ = sockopt::set_socket_send_buffer_size(&socket, BUFFER_BYTES);
            UdpSocket::from_std(socket)
        };
        let main = bind(address).with_context(|| format!("cannot use --udp {address}"))?;
        let spare = bind(SocketAddr::new(address.ip(), 0))?;
        Ok(Self { main, spare, dual_stack: address.is_ipv6(), routes: Mutex::default() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.main.local_addr()
    }

    /// Hands each datagram to the attempt that waits for it, or else takes it for a check-in.
    pub async fn receive(self: Arc<Self>, check_ins: CheckInHandler) -> Result<()> {
        tokio::join!(
            self.receive_on(&self.main, &check_ins),
            self.receive_on(&self.spare, &check_ins)
        )
        .0
    }

    async fn receive_on(&self, socket: &UdpSocket, check_ins: &CheckInHandler) -> Result<()> {
        // One byte to spare, so that an oversized datagram is not cut down to a valid one.
        let mut buffer = [0; MAX_DATAGRAM + 1];
        loop {
            // An error here is about an earlier send, which is retried anyway.
            let Ok((length, mut from)) = socket.recv_from(&mut buffer).await else { continue };
            let Ok(datagram) = Datagram::from_slice(&buffer[..length]) else { continue };
            from.set_ip(from.ip().to_canonical());
            match exchange_id(&datagram).and_then(|id| lock(&self.routes).get(&id).cloned()) {
                Some(attempt) => _ = attempt.try_send(Box::new((from, datagram))),
                None => {
                    if let Some(hello) = check_ins.receive(&datagram, from) {
                        let _ = self.send(&hello, Peer { address: from, by_spare_socket: false });
                    }
                }
            }
        }
    }

    /// Never waits. A datagram that finds no room is lost like any other.
    fn send(&self, datagram: &[u8], Peer { mut address, by_spare_socket }: Peer) -> io::Result<()> {
        if let (IpAddr::V4(ip), true) = (address.ip(), self.dual_stack) {
            address.set_ip(ip.to_ipv6_mapped().into());
        }
        let socket = if by_spare_socket { &self.spare } else { &self.main };
        sendto(socket.as_fd(), datagram, SendFlags::empty(), &address)?;
        Ok(())
    }

    pub fn transport(&self, peers: Vec<Peer>, limit: Duration) -> SharedTransport<'_> {
        let (sender, arrivals) = mpsc::channel(QUEUE);
        let (routes, last_from, reported_from, send_error) = Default::default();
        let start = Instant::now();
        SharedTransport {
            sockets: self,
            peers,
            start,
            limit,
            sender,
            arrivals,
            routes,
            last_from,
            reported_from,
            send_error,
        }
    }
}

/// One attempt's share of the sockets.
pub struct SharedTransport<'a> {
    sockets: &'a Sockets,
    peers: Vec<Peer>,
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
        for peer in &self.peers {
            self.send_error =
                self.sockets.send(datagram, *peer).err().map(|error| error.to_string());
        }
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
