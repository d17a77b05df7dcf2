//! The addresses at which a device is tried.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_files::typed::Address;
use tokio::sync::Semaphore;

use super::hub::Peer;
use super::roster::Reach;

/// Lookups block a thread each, and a dead name server must not take them all.
static LOOKUPS: Semaphore = Semaphore::const_new(32);

/// The enrolled address is always among them, so a false check-in cannot draw the watcher away.
#[derive(Default)]
pub struct Peers {
    enrolled: Vec<SocketAddr>,
    /// Whether the last attempt got no answer.
    pub silent: bool,
}

impl Peers {
    /// Looks a name up the first time, and again after silence. If that fails, the old result stays.
    pub async fn refresh(&mut self, address: Option<&Address>, limit: Duration) -> Result<()> {
        let Some(address) = address.filter(|_| self.silent || self.enrolled.is_empty()).cloned()
        else {
            return Ok(());
        };
        if let Ok(ip) = address.host.parse() {
            self.enrolled = vec![SocketAddr::new(ip, address.port)];
            return Ok(());
        }
        let slow = format!("looking up {} took too long", address.host);
        let lookup = async {
            let permit = LOOKUPS.acquire().await?;
            let lookup = move || (hydra_verifier::resolve(&address), permit).0;
            anyhow::Ok(tokio::task::spawn_blocking(lookup).await??)
        };
        self.enrolled = tokio::time::timeout(limit, lookup).await.ok().context(slow)??;
        Ok(())
    }

    /// The enrolled addresses, and those that check-ins have led to.
    pub fn with(&self, learned: [Option<SocketAddr>; 2]) -> Vec<Peer> {
        let mut peers: Vec<_> = self
            .enrolled
            .iter()
            .map(|&address| Peer { address, by_spare_socket: self.silent })
            .collect();
        for address in learned.into_iter().flatten() {
            // A NAT lets in only what comes from the main socket.
            match peers.iter_mut().find(|peer| peer.address == address) {
                Some(peer) => peer.by_spare_socket &= Some(address) != learned[0],
                None => peers.push(Peer { address, by_spare_socket: false }),
            }
        }
        peers
    }

    pub fn reach(&self, answered_at: Option<SocketAddr>) -> Reach {
        match answered_at {
            None => Reach::Nowhere,
            Some(address) if self.enrolled.contains(&address) => Reach::Enrolled,
            Some(address) => Reach::CheckedIn(address),
        }
    }
}
