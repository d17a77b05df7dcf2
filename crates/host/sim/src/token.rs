//! The real PKCS #11 token on a simulated device's vault, for applications on the host.

use hydra_files::{Reference, VaultClient};
use hydra_token::messages::MESSAGE_BYTES;
use hydra_token::{DOMAIN, QUOTA, Vault};
use hydra_vault_client::{Error, Mailbox, Request};

use crate::device::Device;
use crate::example::example_vault;

/// Gives a release a vault, if it has none, and adds the PKCS #11 token as the last client.
pub fn with_token(reference: Reference) -> Reference {
    let mut vault = reference.vault().cloned().unwrap_or_else(|| example_vault(&[]));
    vault.clients.push(VaultClient {
        pd: DOMAIN.into(),
        items: QUOTA.0,
        bytes: QUOTA.1,
        // The simulated token has no memory that could be measured.
        clean: false,
    });
    reference.with_vault(Some(vault))
}

impl Device {
    /// Returns the PKCS #11 token's reply to a message from Linux.
    pub fn ask_token(&mut self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let mut clients = self.reference().vault().into_iter().flat_map(|vault| &vault.clients);
        let client = clients.position(|client| client.pd == DOMAIN).ok_or(Error::NotFound)?;
        let link = Mailbox::new();
        let mut token = self.token.take().unwrap_or_default();
        link.send(message).map(|()| token.serve(&link, &mut AsClient(self, client)))?;
        self.token = Some(token);
        link.collect(&mut [0; MESSAGE_BYTES]).unwrap_or(Err(Error::Busy)).map(Vec::from)
    }
}

struct AsClient<'a>(&'a mut Device, usize);

impl Vault for AsClient<'_> {
    fn exchange(&mut self, request: &Request, answer: &mut [u8]) -> Result<usize, Error> {
        let bytes = self.0.ask_vault(self.1, request)?;
        answer.get_mut(..bytes.len()).ok_or(Error::TooLong)?.copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}
