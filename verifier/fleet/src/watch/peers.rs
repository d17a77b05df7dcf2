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

/// One device's addresses. The enrolled one is always tried, so that a false check-in cannot draw
/// the watcher away.
#[derive(Default)]
pub struct Peers {
    enrolled: Vec<SocketAddr>,
    /// The address of a check-in. It is tried until a report comes from any address. A device on an
    /// unknown release is asked for no report, so its candidate stays.
    candidate: Option<SocketAddr>,
    /// Whether the last attempt got no answer.
    is_silent: bool,
}

impl Peers {
    /// Looks up the enrolled name, at first and after silence. A failure keeps the old result.
    pub async fn refresh(&mut self, address: Option<&Address>, limit: Duration) -> Result<()> {
        let Some(address) = address.filter(|_| self.is_silent || self.enrolled.is_empty()).cloned()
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
            let lookup = move || {
                let _permit = permit;
                hydra_verifier_core::resolve_all(&address)
            };
            anyhow::Ok(tokio::task::spawn_blocking(lookup).await??)
        };
        self.enrolled = tokio::time::timeout(limit, lookup).await.ok().context(slow)??;
        Ok(())
    }

    /// Returns the addresses to try. The last report came from `known`, and a check-in from `hint`.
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
            by_spare_socket: self.is_silent && is_direct(address),
        };
        addresses.into_iter().map(peer).collect()
    }

    /// Notes how an attempt ended, and returns where the device answered.
    pub fn settle(&mut self, reported_from: Option<SocketAddr>, is_silent: bool) -> Reach {
        self.is_silent = is_silent;
        self.candidate = self.candidate.filter(|_| reported_from.is_none());
        match reported_from {
            None => Reach::Nowhere,
            Some(address) if self.enrolled.contains(&address) => Reach::Enrolled,
            Some(address) => Reach::CheckedIn(address),
        }
    }
}
