//! Check-ins, which anyone can forge.
//!
//! Each draws one hello of its own size and leaves no state, because the hello's nonce is a cookie.
//! Only an authentic welcome from the same address makes that address worth a challenge.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use hydra_protocol::{Datagram, Hello, Keys, Nonce, Sealed, Welcome, checked_in};
use subtle::ConstantTimeEq;

use super::mailbox::Mailboxes;
use super::schedule::Schedule;
use crate::clock;

/// A cookie is good in the stretch of this length in which it was made, and in the next.
const EPOCH_MS: i64 = 10_000;

/// Turns a check-in into a hint for a poller, once the sender has shown that it has the key.
pub struct CheckInHandler {
    mailboxes: Arc<Mailboxes>,
    schedule: Arc<Schedule>,
    secret: hmac::Key,
}

impl CheckInHandler {
    pub fn new(mailboxes: Arc<Mailboxes>, schedule: Arc<Schedule>) -> Result<Self> {
        let secret = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        Ok(Self {
            mailboxes,
            schedule,
            secret: secret.ok().context("the host gave no randomness")?,
        })
    }

    /// Takes a datagram that no attestation is waiting for, and returns any hello to send back.
    pub fn receive(&self, datagram: &[u8], from: SocketAddr) -> Option<Datagram> {
        let epoch = clock::now().steady_ms / EPOCH_MS;
        if let Some(id) = checked_in(datagram) {
            let device =
                self.mailboxes.by_id(id).filter(|mailbox| mailbox.is_news(from))?.enrolment();
            let hello = Hello::new(self.cookie(device.number.try_into().ok()?, from, epoch));
            return Some(Keys::new(&device.key).seal(hello).sealed().to_datagram());
        }
        let nonce = Sealed::<Welcome>::peek(datagram)?.nonce;
        let number = u32::from_be_bytes(*nonce.first_chunk()?);
        [epoch, epoch - 1]
            .iter()
            .find(|epoch| self.cookie(number, from, **epoch).ct_eq(&nonce).into())?;
        let mailbox = self.mailboxes.by_number(number.into())?;
        Keys::new(&mailbox.enrolment().key).open::<Welcome>(datagram)?;
        mailbox.hint(from);
        self.schedule.hasten(number.into(), Duration::ZERO);
        self.mailboxes.note_check_in(number.into());
        None
    }

    /// The device's number, and a MAC that ties it to an address and a time.
    fn cookie(&self, number: u32, address: SocketAddr, epoch: i64) -> Nonce {
        let mac = hmac::sign(&self.secret, format!("{number} {address} {epoch}").as_bytes());
        let mut bytes = number.to_be_bytes().into_iter().chain(mac.as_ref().iter().copied());
        std::array::from_fn(|_| bytes.next().unwrap_or_default())
    }
}
