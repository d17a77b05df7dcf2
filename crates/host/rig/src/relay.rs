//! A UDP relay on loopback, with which a test can drop, delay, change or record datagrams.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hydra_protocol::{Response, Sealed, ShortCommand, ShortResponse};
use hydra_sim::Link;

/// Returns the opcode of a datagram that is a command. No key is needed to read it.
pub fn opcode_of(datagram: &[u8]) -> Option<u8> {
    command_in(datagram).map(|command| command.opcode)
}

/// Returns the command in a datagram, whichever form it has. Its tag is not checked.
pub fn command_in(datagram: &[u8]) -> Option<hydra_protocol::Command> {
    let short = || Sealed::peek(datagram).map(ShortCommand::in_full);
    Sealed::peek(datagram).copied().or_else(short)
}

/// Returns the response in a datagram, whichever form it has. Its tag is not checked.
pub fn response_in(datagram: &[u8]) -> Option<Response> {
    let short = || Sealed::peek(datagram).map(ShortResponse::in_full);
    Sealed::peek(datagram).copied().or_else(short)
}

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

    /// Starts relaying to `device`. `carry` maps each datagram to the datagrams that arrive.
    pub fn through(
        device: SocketAddr,
        carry: impl FnMut(&[u8]) -> Vec<Vec<u8>> + Send + 'static,
    ) -> Result<Self> {
        Self::delaying(device, Duration::ZERO, carry)
    }

    /// Does what [`Self::through`] does, and delays each datagram.
    pub fn delaying(
        device: SocketAddr,
        delay: Duration,
        mut carry: impl FnMut(&[u8]) -> Vec<Vec<u8>> + Send + 'static,
    ) -> Result<Self> {
        let socket = crate::udp_socket()?;
        socket.set_read_timeout(Some(Duration::from_millis(100)))?;
        let relay = Self { address: socket.local_addr()?, lost: Arc::default() };
        let lost = Arc::downgrade(&relay.lost);
        let sender = socket.try_clone()?;
        let (queue, in_flight) = mpsc::channel();
        thread::spawn(move || {
            for (due, datagram, to) in in_flight as Receiver<(Instant, Vec<u8>, SocketAddr)> {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = sender.send_to(&datagram, to);
            }
        });
        thread::spawn(move || {
            let mut verifier = None;
            let mut buffer = [0; 2048];
            while let Some(lost) = lost.upgrade() {
                let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
                if from != device {
                    verifier = Some(from);
                }
                let to = if from == device { verifier } else { Some(device) };
                let arrivals = carry(&buffer[..length]);
                lost.fetch_add(arrivals.iter().all(|a| *a != buffer[..length]).into(), Relaxed);
                for (datagram, to) in arrivals.into_iter().filter_map(|a| Some((a, to?))) {
                    let _ = queue.send((Instant::now() + delay, datagram, to));
                }
            }
        });
        Ok(relay)
    }

    /// Starts a relay that passes everything on. The receiver gets a copy of each datagram.
    pub fn recording(device: SocketAddr) -> Result<(Self, Receiver<Vec<u8>>)> {
        let (record, recorded) = mpsc::channel();
        let carry = move |datagram: &[u8]| {
            let _ = record.send(datagram.to_vec());
            vec![datagram.into()]
        };
        Ok((Self::through(device, carry)?, recorded))
    }

    /// Returns the address that verifiers should use in place of the device's.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Prepares a subcommand of `hydra-verifier` that reaches the device through this relay.
    pub fn verifier_command(&self, name: &str, folder: &Path) -> Command {
        let mut command = crate::verifier_command(name, folder);
        command.args(["--address", &self.address.to_string()]);
        command
    }

    /// Returns how many datagrams were dropped or changed.
    pub fn lost(&self) -> usize {
        self.lost.load(Relaxed)
    }
}
