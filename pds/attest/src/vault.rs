//! Attest's link to the vault. Commands and responses pass through rings, so attest never waits.

use hydra_manifest::vault::ExcludedBytes;
use hydra_microkit::mapping;
use hydra_protocol::{Command, Response};
use hydra_ring::DatagramRing;
use zerocopy::{FromBytes, IntoBytes};

use crate::channels;

#[derive(Clone, Copy)]
pub struct VaultLink {
    pub excluded_bytes: &'static ExcludedBytes,
    commands: DatagramRing<'static>,
    responses: DatagramRing<'static>,
}

impl VaultLink {
    pub fn take() -> Option<Self> {
        Some(Self {
            excluded_bytes: mapping!(optional "own_bytes")?.into_constant(),
            commands: DatagramRing::new(mapping!("vault_orders").into_shared()),
            responses: DatagramRing::new(mapping!("vault_answers").into_shared()),
        })
    }

    /// Queues a command. If the ring is full the command is lost, and the verifier sends it again.
    pub fn queue(&self, peer: u64, command: &Command) {
        self.commands.push(peer, command.as_bytes());
        channels::VAULT.notify();
    }

    pub fn take_response(&self) -> Option<(u64, Response)> {
        let mut buffer = [0; _];
        let (peer, bytes) = self.responses.pop(&mut buffer)?;
        Some((peer, Response::read_from_bytes(bytes).ok()?))
    }
}
