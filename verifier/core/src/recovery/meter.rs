//! Wraps a transport to give each step of an operation its own time limit, and to count bytes.

use std::time::Duration;

use hydra_protocol::Datagram;

use crate::{Error, Transport};

pub struct Meter<'a, T> {
    transport: &'a mut T,
    limit: Duration,
    pub bytes: u64,
}

impl<'a, T: Transport> Meter<'a, T> {
    pub fn new(transport: &'a mut T) -> Self {
        Self { transport, limit: Duration::MAX, bytes: 0 }
    }

    /// Returns the time since the transport was opened, even after this step's limit.
    pub fn elapsed(&self) -> Duration {
        self.transport.now().unwrap_or(Duration::MAX)
    }

    /// Starts a step that may take this long.
    pub fn within(&mut self, time: Duration) -> &mut Self {
        self.limit = self.elapsed().saturating_add(time);
        self
    }
}

impl<T: Transport> Transport for Meter<'_, T> {
    fn now(&self) -> Option<Duration> {
        self.transport.now().filter(|now| *now < self.limit)
    }

    fn send(&mut self, datagram: &[u8]) {
        self.bytes += datagram.len() as u64;
        self.transport.send(datagram);
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        let datagram = self.transport.receive(until.min(self.limit)).await?;
        self.bytes += datagram.as_ref().map_or(0, |datagram| datagram.len() as u64);
        Ok(datagram)
    }

    fn send_error(&self) -> Option<String> {
        self.transport.send_error()
    }
}
