//! Drives exchanges over UDP.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use hydra_files::typed::Address;
use hydra_protocol::{Authentic, Datagram, MAX_DATAGRAM, Message};

use crate::backoff::Backoff;
use crate::{Answer, Error, Session};

/// A socket aimed at one device, and one time limit for all that is said over it.
pub struct Connection {
    socket: UdpSocket,
    peers: Vec<SocketAddr>,
    start: Instant,
    timeout: Duration,
    /// Why this host could not send, if its last try failed.
    pub send_error: Option<String>,
}

impl Connection {
    pub fn open(address: &Address, timeout: Duration) -> Result<Self, Error> {
        let peers = resolve(address)?;
        let any: SocketAddr = match peers.first() {
            Some(SocketAddr::V6(_)) => (Ipv6Addr::UNSPECIFIED, 0).into(),
            _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
        };
        let socket = UdpSocket::bind(any).map_err(Error::Socket)?;
        Ok(Self { socket, peers, start: Instant::now(), timeout, send_error: None })
    }

    /// Runs `session` until it has an answer or the time is up.
    pub fn run(&mut self, session: &mut Session) -> Result<Option<Answer>, Error> {
        while let Some(now) = self.now() {
            session.transmit(now).iter().for_each(|datagram| self.send(datagram));
            if let Some(answer) =
                self.receive(now, session.due(), |datagram| session.receive(datagram))?
            {
                return Ok(Some(answer));
            }
        }
        Ok(session.postponed())
    }

    /// Sends `message` again and again, until `accept` takes a datagram or the time is up.
    pub fn ask<T>(
        &mut self,
        message: &Authentic<impl Message>,
        accept: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let mut backoff = Backoff::default();
        while let Some(now) = self.now() {
            if backoff.fire(now) {
                self.send(&message.sealed().to_datagram());
            }
            if let Some(reply) = self.receive(now, backoff.due, &accept)? {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }

    fn now(&self) -> Option<Duration> {
        Some(self.start.elapsed()).filter(|now| *now < self.timeout)
    }

    fn send(&mut self, datagram: &Datagram) {
        for peer in &self.peers {
            // A route that is down may come back before the time is up.
            self.send_error =
                self.socket.send_to(datagram, peer).err().map(|error| error.to_string());
        }
    }

    /// Waits for one datagram. Its tag says who sent it; its source address says nothing.
    fn receive<T>(
        &self,
        now: Duration,
        until: Duration,
        take: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        // One byte to spare, so that an oversized datagram is not cut down to a valid one.
        let mut buffer = [0; MAX_DATAGRAM + 1];
        self.socket.set_read_timeout(Some(until.min(self.timeout) - now)).map_err(Error::Socket)?;
        match self.socket.recv(&mut buffer) {
            Ok(length) => Ok(take(&buffer[..length])),
            Err(error) if is_silence(error.kind()) => Ok(None),
            Err(error) => Err(Error::Socket(error)),
        }
    }
}

fn is_silence(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// All of a name's addresses in one family: IPv4 if it has any, since devices speak that.
fn resolve(Address { host, port }: &Address) -> Result<Vec<SocketAddr>, Error> {
    let found = (host.as_str(), *port).to_socket_addrs();
    let mut peers: Vec<_> =
        found.map_err(|source| Error::Lookup { host: host.clone(), source })?.collect();
    if peers.iter().any(SocketAddr::is_ipv4) {
        peers.retain(SocketAddr::is_ipv4);
    }
    peers.sort();
    peers.dedup();
    Ok(peers)
}
