//! The addresses at which a device is tried.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_files::typed::Address;
use tokio::sync::Semaphore;

use super::mailbox::Reach;
use super::sockets::Peer;

/// Lookups block a thread each, and a dead name server must not take them all.
static LOOKUPS: Semaphore = Semaphore::const_new(32);

/// The enrolled address is always among them, so a false check-in cannot draw the watcher away.
#[derive(Default)]
pub struct Peers {
    enrolled: Vec<SocketAddr>,
    /// From a check-in. It is tried until some address gives a report, which a device on an unknown
    /// release cannot.
    candidate: Option<SocketAddr>,
    /// Whether the last attempt got no answer.
    silent: bool,
}

impl Peers {
    /// Looks a name up the first time, and again after silence. If that fails, the old result stays.
    pub async fn refresh(&mut self, address: Option<&Address>, limit: Duration) -> Result<()> {
        let Some(address) = address.filter(|_| self.silent || self.enrolled.is_empty()).cloned()
        else {
            return Ok(());
        };
        if let Ok(ip) = address.host.parse::<IpAddr>() {
            self.enrolled = vec![SocketAddr::new(ip.to_canonical(), address.port)];
            return Ok(());
        }
        let slow = format!("looking up {} took too long", address.host);
        let lookup = async {
            let permit = LOOKUPS.acquire().await?;
            let lookup = move || (hydra_verifier_core::resolve_all(&address), permit).0;
            anyhow::Ok(tokio::task::spawn_blocking(lookup).await??)
        };
        self.enrolled = tokio::time::timeout(limit, lookup).await.ok().context(slow)??;
        Ok(())
    }

    /// `known` is where the last report came from, and `hint` where a check-in has just led.
    pub fn all(&mut self, known: Option<SocketAddr>, hint: Option<SocketAddr>) -> Vec<Peer> {
        self.candidate = hint.or(self.candidate);
        let mut addresses: Vec<_> =
            self.enrolled.iter().copied().chain(known).chain(self.candidate).collect();
        addresses.sort();
        addresses.dedup();
        // A NAT lets in only what comes from the socket that the device checked in at.
        let is_direct = |address: SocketAddr| {
            self.enrolled.contains(&address) && Some(address) != self.candidate
        };
        let peer = |address: SocketAddr| Peer {
            address,
            by_spare_socket: self.silent && is_direct(address),
        };
        addresses.into_iter().map(peer).collect()
    }

    /// Notes how an attempt ended.
    pub fn settle(&mut self, reported_from: Option<SocketAddr>, silent: bool) -> Reach {
        self.silent = silent;
        self.candidate = self.candidate.filter(|_| reported_from.is_none());
        match reported_from {
            None => Reach::Nowhere,
            Some(address) if self.enrolled.contains(&address) => Reach::Enrolled,
            Some(address) => Reach::CheckedIn(address),
        }
    }
}
