//! Drives a session over UDP.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use hydra_files::typed::Address;
use hydra_protocol::MAX_DATAGRAM;

use crate::{Answer, Error, Session};

/// The end of an exchange.
pub enum Ending {
    Answered(Box<Answer>),
    /// With the last reason for which this host could not send, if there was one.
    TimedOut(Option<String>),
}

/// Runs `session` until it has an answer or `timeout` has passed.
pub fn exchange(
    session: &mut Session,
    address: &Address,
    timeout: Duration,
) -> Result<Ending, Error> {
    let peers = resolve(address)?;
    let any: SocketAddr = match peers.first() {
        Some(SocketAddr::V6(_)) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
    };
    let socket = UdpSocket::bind(any).map_err(Error::Socket)?;
    let (start, mut send_error) = (Instant::now(), None);
    // One byte to spare, so that an oversized datagram is not cut down to a valid one.
    let mut buffer = [0; MAX_DATAGRAM + 1];
    loop {
        let now = start.elapsed();
        if now >= timeout {
            return Ok(Ending::TimedOut(send_error));
        }
        for datagram in session.transmit(now) {
            for peer in &peers {
                // A route that is down may come back before the time is up.
                send_error = socket.send_to(&datagram, peer).err().map(|error| error.to_string());
            }
        }
        socket.set_read_timeout(Some(session.due().min(timeout) - now)).map_err(Error::Socket)?;
        // The tag says who sent a datagram. Its source address says nothing.
        match socket.recv(&mut buffer) {
            Ok(length) => {
                if let Some(answer) = session.receive(&buffer[..length]) {
                    return Ok(Ending::Answered(Box::new(answer)));
                }
            }
            Err(error) if is_silence(error.kind()) => {}
            Err(error) => return Err(Error::Socket(error)),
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
