//! A bad network between verifiers and a device, on loopback.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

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
        carry: impl FnMut(&[u8]) -> Vec<Vec<u8>> + Send + 'static,
    ) -> Result<Self> {
        Self::delaying(device, Duration::ZERO, carry)
    }

    /// Likewise, and each datagram arrives so much later.
    pub fn delaying(
        device: SocketAddr,
        delay: Duration,
        mut carry: impl FnMut(&[u8]) -> Vec<Vec<u8>> + Send + 'static,
    ) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_read_timeout(Some(Duration::from_millis(100)))?;
        let relay = Self { address: socket.local_addr()?, lost: Arc::default() };
        let lost = Arc::downgrade(&relay.lost);
        let exit = socket.try_clone()?;
        let (line, in_flight) = mpsc::channel();
        thread::spawn(move || {
            for (due, datagram, to) in in_flight as Receiver<(Instant, Vec<u8>, SocketAddr)> {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = exit.send_to(&datagram, to);
            }
        });
        thread::spawn(move || {
            let mut verifier = None;
            let mut buffer = [0; 2048];
            while let Some(lost) = lost.upgrade() {
                let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
                let to = if from == device { verifier } else { Some(device) };
                verifier = if from == device { verifier } else { Some(from) };
                let arrivals = carry(&buffer[..length]);
                lost.fetch_add(arrivals.iter().all(|a| *a != buffer[..length]).into(), Relaxed);
                for (datagram, to) in arrivals.into_iter().filter_map(|a| Some((a, to?))) {
                    let _ = line.send((Instant::now() + delay, datagram, to));
                }
            }
        });
        Ok(relay)
    }

    /// One that passes everything on, and the datagrams that it has seen.
    pub fn recording(device: SocketAddr) -> Result<(Self, Receiver<Vec<u8>>)> {
        let (keep, kept) = mpsc::channel();
        let carry = move |datagram: &[u8]| {
            let _ = keep.send(datagram.to_vec());
            vec![datagram.into()]
        };
        Ok((Self::through(device, carry)?, kept))
    }

    /// Where verifiers should send.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A command of the verifier through it, for the device whose files are in `folder`.
    pub fn verifier_command(&self, name: &str, folder: &Path) -> Command {
        let mut command = crate::verifier_command(name, folder);
        command.args(["--address", &self.address.to_string()]);
        command
    }

    /// How many datagrams did not get through whole.
    pub fn lost(&self) -> usize {
        self.lost.load(Relaxed)
    }
}
