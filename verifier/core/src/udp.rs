//! A blocking UDP socket for one device.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use hydra_files::typed::Address;
use hydra_protocol::{Datagram, MAX_DATAGRAM};

use crate::{Error, Transport};

/// The shortest read timeout to set, because a socket rejects a timeout of zero.
const SHORTEST_WAIT: Duration = Duration::from_micros(1);

/// A socket for one device, with one time limit for the whole conversation.
pub struct Connection {
    socket: UdpSocket,
    peers: Vec<SocketAddr>,
    start: Instant,
    timeout: Duration,
    send_error: Option<String>,
}

impl Connection {
    pub fn open(address: &Address, timeout: Duration) -> Result<Self, Error> {
        let mut peers = resolve_all(address)?;
        let has_ipv6 = peers.iter().any(SocketAddr::is_ipv6);
        let socket = match has_ipv6.then(|| UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))) {
            // An IPv6 socket reaches IPv4 peers too, through mapped addresses.
            Some(Ok(socket)) => {
                for peer in &mut peers {
                    if let IpAddr::V4(ip) = peer.ip() {
                        peer.set_ip(ip.to_ipv6_mapped().into());
                    }
                }
                socket
            }
            _ => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).map_err(Error::Socket)?,
        };
        Ok(Self { socket, peers, start: Instant::now(), timeout, send_error: None })
    }
}

/// A connection's futures block the thread, so they are ready when first polled.
impl Transport for Connection {
    fn now(&self) -> Option<Duration> {
        Some(self.start.elapsed()).filter(|now| *now < self.timeout)
    }

    fn send(&mut self, datagram: &[u8]) {
        // The error is only noted, since a route that is down may come back in time.
        let sent = self.peers.iter().map(|peer| self.socket.send_to(datagram, peer));
        self.send_error = sent.reduce(Result::or).and_then(Result::err).map(|e| e.to_string());
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        let wait = until.min(self.timeout).saturating_sub(self.start.elapsed());
        self.socket.set_read_timeout(Some(wait.max(SHORTEST_WAIT))).map_err(Error::Socket)?;
        // The spare byte keeps an oversized datagram from being cut down to a valid one.
        let mut buffer = [0; MAX_DATAGRAM + 1];
        match self.socket.recv(&mut buffer) {
            Ok(length) => Ok(Datagram::from_slice(&buffer[..length]).ok()),
            Err(error) if is_silence(error.kind()) => Ok(None),
            Err(error) => Err(Error::Socket(error)),
        }
    }

    fn send_error(&self) -> Option<String> {
        self.send_error.clone()
    }
}

fn is_silence(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// Looks up all addresses of a host, without duplicates and with the IPv4 ones first.
pub fn resolve_all(Address { host, port }: &Address) -> Result<Vec<SocketAddr>, Error> {
    let found = (host.as_str(), *port).to_socket_addrs();
    let found = found.map_err(|source| Error::Lookup { host: host.clone(), source })?;
    let canonical = |mut peer: SocketAddr| {
        peer.set_ip(peer.ip().to_canonical());
        peer
    };
    Ok(BTreeSet::from_iter(found.map(canonical)).into_iter().collect())
}
