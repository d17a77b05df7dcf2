//! The errands that end at a vault.

use hydra_evidence::commands::{Arguments, Opcode};
use hydra_files::{Reference, VaultOffer};
use hydra_protocol::{BootId, Platform, Welcome};

use super::commands::VaultSession;
use super::enrolment::Fingerprint;
use super::recipient::Recipient;
use super::wanted::{Item, Secret, Wanted};
use crate::recovery::{Effect, Expected, OperationRun, Outcome, POLL, Step, Stop};
use crate::text::size;
use crate::{Diagnosis, Error, Transport};

impl<'a, T: Transport> OperationRun<'a, T> {
    /// Fetches something from a device that may be running `reference`, or says why it could not.
    pub async fn fetch(
        mut self,
        wanted: &Wanted<'_>,
        reference: &Reference,
    ) -> Result<Result<Vec<u8>, Outcome>, Error> {
        match self.try_fetch(wanted, &wanted.arguments()?, reference).await {
            Ok(bytes) => Ok(Ok(bytes)),
            Err(halt) => self.conclude(Err(halt)).map(Err),
        }
    }

    /// Delivers a secret, but only to the `enrolled` vault, and only if all memory is what was shipped
    /// and was not written since boot.
    pub async fn deliver(
        mut self,
        secret: &Secret,
        enrolled: Fingerprint,
        expected: &Expected,
    ) -> Result<Outcome, Error> {
        let ending = self.try_deliver(secret, enrolled, expected).await;
        self.conclude(ending)
    }

    async fn try_fetch(
        &mut self,
        wanted: &Wanted<'_>,
        arguments: &Arguments,
        reference: &Reference,
    ) -> Step<Vec<u8>> {
        let until = self.transport.elapsed() + self.patience.silence;
        loop {
            let welcome = self.meet(None, self.patience.silence).await?;
            if welcome.release == reference.release() {
                check_offer(reference, wanted.key())?;
            }
            let mut vault = self.open_vault(&welcome).await?;
            let result = match wanted {
                Wanted::PublicKey => vault.public_key(),
                Wanted::Evidence { .. } => {
                    vault.ask(self.link(), Opcode::Evidence, arguments).await
                }
                Wanted::CertificateRequest { .. } => {
                    vault.ask(self.link(), Opcode::CertificateRequest, arguments).await
                }
            };
            if !result.as_ref().is_err_and(VaultSession::is_temporary)
                || self.transport.elapsed() >= until
            {
                return Ok(result?);
            }
            self.pause(POLL).await?;
        }
    }

    async fn try_deliver(
        &mut self,
        secret: &Secret,
        enrolled: Fingerprint,
        expected: &Expected,
    ) -> Step<Outcome> {
        check_offer(&expected.reference, Some(&secret.item))?;
        let attestation = self.measure_new_boot(expected).await?;
        let Some(welcome) =
            attestation.welcome.filter(|_| attestation.diagnosis == Diagnosis::Matches)
        else {
            return Ok(self.distrust("it was to get a secret", attestation));
        };
        let platform = Platform::from_code(welcome.platform).expect("it is the enrolled platform");
        let mut vault = self.authenticate(welcome.boot_id, enrolled, &expected.reference).await?;
        if let Some(objection) = vault.objection(&expected.reference, platform, secret) {
            return Ok(Outcome::new(Effect::Inconclusive, objection));
        }
        vault.deliver(self.link(), secret).await?;
        let limit = vault.limit().map_or(String::new(), |limit| format!("; {limit}"));
        let reason =
            format!("it is trusted, and its vault holds {} until it reboots{limit}", secret.item);
        Ok(Outcome::new(Effect::Shown, reason))
    }

    /// Has the vault of this boot prove that it is the `enrolled` one.
    async fn authenticate(
        &mut self,
        boot_id: BootId,
        enrolled: Fingerprint,
        reference: &Reference,
    ) -> Step<Recipient<'a>> {
        let until = self.transport.elapsed() + self.patience.silence;
        loop {
            // A long measurement leaves its own welcome stale.
            let welcome = self.meet(None, self.patience.silence).await?;
            if welcome.boot_id != boot_id {
                return Err(Stop::Rebooted.into());
            }
            let vault = self.open_vault(&welcome).await?;
            let result = Recipient::authenticate(vault, self.link(), enrolled, reference).await;
            if !result.as_ref().is_err_and(VaultSession::is_temporary)
                || self.transport.elapsed() >= until
            {
                return result?.map_err(|stranger| {
                    Outcome::new(Effect::Refused, stranger.to_string()).into()
                });
            }
            self.pause(POLL).await?;
        }
    }

    /// Returns what that has shown.
    pub(crate) async fn erase_vault(
        &mut self,
        offer: &VaultOffer,
        welcome: &Welcome,
        once: Option<hydra_protocol::Nonce>,
    ) -> Step<String> {
        match self.open_vault(welcome).await?.erase(self.link(), once).await? {
            _ if !offer.has_card => {
                let reason = "its vault has dropped every item, but it has no card to keep a new \
                    sealing key on, so sealed data still opens; only a new identity ends that";
                Err(Outcome::new(Effect::Inconclusive, reason).into())
            }
            Some(bytes) => {
                Ok(format!("its vault is empty, and {} of its card read as zeros", size(bytes)))
            }
            None => {
                let reason = "after the erase, the vault's part of the card did not read as zeros";
                Err(Outcome::new(Effect::Inconclusive, reason).into())
            }
        }
    }

    async fn open_vault(&mut self, welcome: &Welcome) -> Result<VaultSession<'a>, Stop> {
        let keys = self.keys;
        let patience = self.patience.silence;
        VaultSession::open(self.link(), keys, welcome, patience).await
    }
}

/// An image without a vault may be too old to say so itself.
fn check_offer(reference: &Reference, item: Option<&Item>) -> Step<()> {
    let reason = match (reference.vault(), item) {
        (None, _) => "its release has no vault; see docs/guides/vault.md".into(),
        (Some(vault), Some(item)) if !vault.serves(item.pd()) => {
            let clients = Vec::from_iter(vault.clients.iter().map(|client| &*client.pd));
            let others = if clients.is_empty() { "no domain".into() } else { clients.join(", ") };
            format!("its vault does not serve {}; it serves {others}", item.pd())
        }
        _ => return Ok(()),
    };
    Err(Outcome::new(Effect::Refused, reason).into())
}
