//! Attest's end of its link to the vault. Orders and receipts pass through rings, so attest never waits.

use hydra_manifest::vault::OwnBytes;
use hydra_microkit::mapping;
use hydra_protocol::{Command, Response};
use hydra_ring::DatagramRing;
use zerocopy::{FromBytes, IntoBytes};

use crate::channels;

#[derive(Clone, Copy)]
pub struct VaultLink {
    pub own_bytes: &'static OwnBytes,
    orders: DatagramRing<'static>,
    responses: DatagramRing<'static>,
}

impl VaultLink {
    /// `None` in an image without a vault.
    pub fn take() -> Option<Self> {
        Some(Self {
            own_bytes: mapping!(optional "own_bytes")?.into_constant(),
            orders: DatagramRing::new(mapping!("vault_orders").into_shared()),
            responses: DatagramRing::new(mapping!("vault_answers").into_shared()),
        })
    }

    /// If there is no room, the verifier sends it again.
    pub fn leave(&self, peer: u64, order: &Command) {
        self.orders.push(peer, order.as_bytes());
        channels::VAULT.notify();
    }

    pub fn take_response(&self) -> Option<(u64, Response)> {
        let mut buffer = [0; _];
        let (peer, bytes) = self.responses.pop(&mut buffer)?;
        Some((peer, Response::read_from_bytes(bytes).ok()?))
    }
}
