//! Talks to a device one datagram at a time.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use hydra_protocol::{Authentic, Command, Hello, Keys, Message, Nonce, Query, Request, Welcome};
use hydra_recovery::commands::Opcode;
use zerocopy::{FromZeros, IntoBytes};

/// A key holder that sends exactly what it is told to.
pub struct Probe {
    socket: UdpSocket,
    keys: Keys,
    nonces: u128,
}

impl Probe {
    /// A probe for the device at `address`.
    pub fn new(address: SocketAddr, keys: &Keys) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(address)?;
        socket.set_read_timeout(Some(crate::TIMEOUT))?;
        Ok(Self { socket, keys: keys.clone(), nonces: 0 })
    }

    /// Sends a datagram, and returns every reply to it.
    ///
    /// A hello goes right behind it. The device answers in order, so once the welcome is here,
    /// silence is a fact and not a guess from waiting.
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

    /// A fresh request for `query`, sealed after `change`.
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

    /// A fresh order without arguments, for this turn.
    pub fn order(&mut self, opcode: Opcode, turn: u32) -> Result<Command> {
        let (_, Welcome { now_ns: timestamp_ns, boot_id, .. }) = self.greet()?;
        let session = self.nonce();
        let opcode = opcode as u8;
        let turn = turn.into();
        Ok(Command {
            session,
            opcode,
            sequence: turn,
            timestamp_ns,
            boot_id,
            ..Command::new_zeroed()
        })
    }

    /// What arrives before the answer to a new hello, and that answer.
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
        let mut buffer = [0; 2048];
        let length = self.socket.recv(&mut buffer).context("the device did not answer")?;
        Ok(buffer[..length].to_vec())
    }

    fn nonce(&mut self) -> Nonce {
        self.nonces += 1;
        self.nonces.to_be_bytes()
    }
}
