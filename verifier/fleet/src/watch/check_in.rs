//! Handles check-ins: the datagrams with which a device behind NAT says where it can be reached.
//!
//! Anyone can forge a check-in, so the watcher stores nothing for one, and sends back at most one
//! hello of the same size. The hello is a challenge whose nonce works like a SYN cookie: the device
//! repeats it in its answer, the welcome, and the watcher checks it by computing it again. The
//! poller, which attests devices, gets an address only after an authentic welcome came from there.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use hydra_protocol::{Datagram, Hello, Keys, Nonce, Sealed, Welcome, checked_in};
use subtle::ConstantTimeEq;

use super::Shared;
use crate::clock;

/// A cookie is valid in the epoch in which it was made, and in the next.
const EPOCH_MS: i64 = 10_000;

pub struct CheckInHandler {
    shared: Arc<Shared>,
    secret: hmac::Key,
}

impl CheckInHandler {
    pub fn new(shared: Arc<Shared>) -> Result<Self> {
        let secret = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        Ok(Self { shared, secret: secret.ok().context("the host gave no randomness")? })
    }

    /// Takes a datagram that no attestation is waiting for, and returns any hello to send back.
    pub fn receive(&self, datagram: &[u8], from: SocketAddr) -> Option<Datagram> {
        let Shared { mailboxes, schedule, .. } = &*self.shared;
        let epoch = clock::now().steady_ms / EPOCH_MS;
        if let Some(id) = checked_in(datagram) {
            // A device that already answers at `from`, or at its enrolled address, gets no hello.
            let device = mailboxes.by_id(id).filter(|mailbox| mailbox.is_news(from))?.enrolment();
            let hello = Hello::new(self.cookie(device.number.try_into().ok()?, from, epoch));
            return Some(Keys::new(&device.key).seal(hello).sealed().to_datagram());
        }
        let nonce = Sealed::<Welcome>::peek(datagram)?.nonce;
        let number = u32::from_be_bytes(*nonce.first_chunk()?);
        [epoch, epoch - 1]
            .iter()
            .find(|epoch| self.cookie(number, from, **epoch).ct_eq(&nonce).into())?;
        let mailbox = mailboxes.by_number(number.into())?;
        Keys::new(&mailbox.enrolment().key).open::<Welcome>(datagram)?;
        // Attest the device at this address soon, and claim the device if another watcher has it.
        mailbox.hint(from);
        schedule.hasten(number.into(), Duration::ZERO);
        mailboxes.note_check_in(number.into());
        None
    }

    /// Returns the device's number, followed by a MAC that ties the number to an address and time.
    fn cookie(&self, number: u32, address: SocketAddr, epoch: i64) -> Nonce {
        let mac = hmac::sign(&self.secret, format!("{number} {address} {epoch}").as_bytes());
        let mut bytes = number.to_be_bytes().into_iter().chain(mac.as_ref().iter().copied());
        std::array::from_fn(|_| bytes.next().unwrap_or_default())
    }
}
