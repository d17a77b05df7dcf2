//! Talks to a device one datagram at a time.

use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use hydra_protocol::{Authentic, Command, Hello, Keys, Message, Nonce, Query, Request, Welcome};
use hydra_recovery::commands::Opcode;
use zerocopy::{FromZeros, IntoBytes};

/// A client that holds the device's keys and sends exactly what it is told to, with no retries.
pub struct Probe {
    socket: UdpSocket,
    keys: Keys,
    nonces: u128,
}

impl Probe {
    pub fn new(address: SocketAddr, keys: &Keys) -> Result<Self> {
        let socket = crate::udp_socket()?;
        socket.connect(address)?;
        Ok(Self { socket, keys: keys.clone(), nonces: 0 })
    }

    /// Sends a datagram, and returns every reply to it.
    ///
    /// A hello follows the datagram. The device answers in order, so once the welcome has arrived,
    /// no reply to the datagram can still be on its way.
    pub fn replies_to(&mut self, datagram: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.send(datagram)?;
        Ok(self.greet()?.0)
    }

    /// Sends a datagram, and leaves any reply for later.
    pub fn send(&self, datagram: &[u8]) -> Result<()> {
        Ok(self.socket.send(datagram).map(drop)?)
    }

    /// Sends a datagram, and waits for the next to arrive.
    pub fn exchange(&self, datagram: &[u8]) -> Result<Vec<u8>> {
        self.send(datagram)?;
        self.receive()
    }

    /// Sends a message, and opens its one reply.
    pub fn ask<Reply: Message>(&mut self, message: &Authentic<impl Message>) -> Result<Reply> {
        let replies = self.replies_to(message.sealed().as_bytes())?;
        let reply = replies.first().and_then(|reply| self.keys.open::<Reply>(reply));
        Ok(*reply.filter(|_| replies.len() == 1).with_context(|| format!("got {replies:02x?}"))?)
    }

    /// Returns a fresh request for `query`, sealed after `change` has been applied.
    pub fn request(
        &mut self,
        query: Query,
        change: impl FnOnce(&mut Request),
    ) -> Result<Authentic<Request>> {
        let (_, welcome) = self.greet()?;
        let mut request = Request::new(query, welcome.boot_id, welcome.now_ns.get(), self.nonce());
        change(&mut request);
        Ok(self.keys.seal(request))
    }

    /// Returns a fresh command that has no arguments.
    pub fn command(&mut self, opcode: Opcode, sequence: u32) -> Result<Command> {
        let (_, welcome) = self.greet()?;
        Ok(Command {
            session: self.nonce(),
            opcode: opcode as u8,
            sequence: sequence.into(),
            timestamp_ns: welcome.now_ns,
            boot_id: welcome.boot_id,
            ..Command::new_zeroed()
        })
    }

    /// Sends a hello. Returns the datagrams that arrived before its welcome, and the welcome.
    pub fn greet(&mut self) -> Result<(Vec<Vec<u8>>, Welcome)> {
        let nonce = self.nonce();
        self.socket.send(&self.keys.seal(Hello::new(nonce)).sealed().to_datagram())?;
        let mut before = Vec::new();
        loop {
            let datagram = self.receive()?;
            match self.keys.open::<Welcome>(&datagram) {
                Some(welcome) if welcome.nonce == nonce => return Ok((before, *welcome)),
                _ => before.push(datagram),
            }
        }
    }

    fn receive(&self) -> Result<Vec<u8>> {
        crate::receive(&self.socket).context("the device did not answer")
    }

    fn nonce(&mut self) -> Nonce {
        self.nonces += 1;
        self.nonces.to_be_bytes()
    }
}
