//! A bad network between verifiers and a device, on loopback.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use hydra_sim::Link;

/// Passes datagrams between the device and the latest verifier, until it is dropped.
pub struct Relay {
    address: SocketAddr,
    lost: Arc<AtomicUsize>,
}

impl Relay {
    /// Starts relaying to `device` through `link`.
    pub fn start(device: SocketAddr, mut link: Link) -> Result<Self> {
        Self::through(device, move |datagram| link.carry(datagram))
    }

    /// Likewise, with `carry` to say what arrives for each datagram.
    pub fn through(
        device: SocketAddr,
        mut carry: impl FnMut(&[u8]) -> Vec<Vec<u8>> + Send + 'static,
    ) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_read_timeout(Some(Duration::from_millis(100)))?;
        let relay = Self { address: socket.local_addr()?, lost: Arc::default() };
        let lost = Arc::downgrade(&relay.lost);
        thread::spawn(move || {
            let (mut verifier, mut buffer) = (None, [0; 2048]);
            while let Some(lost) = lost.upgrade() {
                let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
                let to = if from == device { verifier } else { Some(device) };
                verifier = if from == device { verifier } else { Some(from) };
                let arrivals = carry(&buffer[..length]);
                lost.fetch_add(arrivals.iter().all(|a| *a != buffer[..length]).into(), Relaxed);
                for (datagram, to) in arrivals.iter().filter_map(|a| Some((a, to?))) {
                    let _ = socket.send_to(datagram, to);
                }
            }
        });
        Ok(relay)
    }

    /// Where verifiers should send.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many datagrams did not get through whole.
    pub fn lost(&self) -> usize {
        self.lost.load(Relaxed)
    }
}
