//! Tells the vault, attest and the audit what each needs for the vault's sake.

use anyhow::{Context, Result};
use hydra_files::Reference;
use hydra_manifest::vault::{OwnBytes, Vault};

use super::editor::{Editor, TOO_MANY_PARTS};
use super::vault_plan::mailbox_region;
use crate::audit::VaultClaims;

impl Editor<'_> {
    /// The vault's settings, and attest's.
    pub fn prepare_vault(&self, reference: &Reference) -> Result<Option<(Vault, OwnBytes)>> {
        let Some(vault) = &self.plan.vault else { return Ok(None) };
        let too_long =
            "the names of what is left out take over 12 KiB, which is more than evidence can hold";
        let settings = Vault {
            stack_bottom: self.stack(vault.domain)?.start.into(),
            mailboxes: self.plan.architecture.addresses().mailboxes.into(),
            ..reference.vault_settings().context(too_long)?
        };
        Ok(Some((settings, reference.own_bytes().context(TOO_MANY_PARTS)?)))
    }

    pub fn vault_claims(&self) -> Option<VaultClaims> {
        let vault = self.plan.vault.as_ref()?;
        let mailboxes = vault.offer.clients.iter().enumerate();
        Some(VaultClaims {
            domain: self.system.name(vault.domain).into(),
            mailboxes: mailboxes
                .map(|(number, client)| (client.pd.clone(), mailbox_region(number)))
                .collect(),
        })
    }
}
