//! The operations on a vault: fetching from it, delivering a secret to it, and erasing it.

use std::time::Duration;

use hydra_evidence::commands::{Arguments, Opcode};
use hydra_files::{Reference, VaultOffer};
use hydra_protocol::{BootId, Platform, Welcome};

use super::commands::VaultSession;
use super::enrolment::Fingerprint;
use super::items::{Item, Secret, VaultQuery};
use super::recipient::Recipient;
use crate::recovery::{Effect, Expected, OperationRun, Outcome, POLL, Step, Stop};
use crate::text::size;
use crate::{Diagnosis, Error, Transport};

impl<'a, T: Transport> OperationRun<'a, T> {
    /// Fetches a key, evidence or a certificate request from a device that may be running
    /// `reference`. The inner error says why the device did not supply it.
    pub async fn fetch(
        mut self,
        query: &VaultQuery<'_>,
        reference: &Reference,
    ) -> Result<Result<Vec<u8>, Outcome>, Error> {
        match self.try_fetch(query, &query.arguments()?, reference).await {
            Ok(bytes) => Ok(Ok(bytes)),
            Err(halt) => self.conclude(Err(halt)).map(Err),
        }
    }

    /// Delivers a secret, but only to the `enrolled` vault, and only if all memory is what was
    /// shipped and was not written since boot.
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
        query: &VaultQuery<'_>,
        arguments: &Arguments,
        reference: &Reference,
    ) -> Step<Vec<u8>> {
        let until = self.transport.elapsed() + self.timeouts.silence;
        loop {
            let welcome = self.await_welcome(None, self.timeouts.silence).await?;
            if welcome.release == reference.release() {
                check_offer(reference, query.key())?;
            }
            let mut vault = self.open_vault(&welcome).await?;
            let result = match query {
                VaultQuery::PublicKey => vault.public_key(),
                VaultQuery::Evidence { .. } => {
                    vault.ask(self.link(), Opcode::Evidence, arguments).await
                }
                VaultQuery::CertificateRequest { .. } => {
                    vault.ask(self.link(), Opcode::CertificateRequest, arguments).await
                }
            };
            match result {
                Ok(bytes) => return Ok(bytes),
                Err(stop) => self.wait_to_retry(stop, until).await?,
            }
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
            return Ok(self.untrusted("it was to get a secret", attestation));
        };
        let platform = Platform::from_code(welcome.platform).expect("it is the enrolled platform");
        let mut vault = self.authenticate(welcome.boot_id, enrolled, &expected.reference).await?;
        if let Some(reason) = vault.reason_to_withhold(&expected.reference, platform, secret) {
            return Ok(Outcome::new(Effect::Inconclusive, reason));
        }
        vault.deliver(self.link(), secret).await?;
        let limit = vault.caveat().map_or(String::new(), |limit| format!("; {limit}"));
        let reason =
            format!("it is trusted, and its vault holds {} until it reboots{limit}", secret.item);
        Ok(Outcome::new(Effect::Done, reason))
    }

    /// Has the vault of this boot prove that it is the `enrolled` one.
    async fn authenticate(
        &mut self,
        boot_id: BootId,
        enrolled: Fingerprint,
        reference: &Reference,
    ) -> Step<Recipient<'a>> {
        let until = self.transport.elapsed() + self.timeouts.silence;
        loop {
            // The first welcome's timestamp may have gone stale during a long measurement.
            let welcome = self.await_welcome(None, self.timeouts.silence).await?;
            if welcome.boot_id != boot_id {
                return Err(Stop::Rebooted.into());
            }
            let vault = self.open_vault(&welcome).await?;
            match Recipient::authenticate(vault, self.link(), enrolled, reference).await {
                Ok(Ok(recipient)) => return Ok(recipient),
                Ok(Err(other)) => {
                    return Err(Outcome::new(Effect::Refused, other.to_string()).into());
                }
                Err(stop) => self.wait_to_retry(stop, until).await?,
            }
        }
    }

    /// Pauses before a retry, or fails with `stop` if that is permanent or `until` has passed.
    async fn wait_to_retry(&mut self, stop: Stop, until: Duration) -> Step<()> {
        if !VaultSession::is_temporary(&stop) || self.transport.elapsed() >= until {
            return Err(stop.into());
        }
        Ok(self.pause(POLL).await?)
    }

    /// Erases the vault, and returns a sentence about what the erase has shown.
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
        let timeout = self.timeouts.silence;
        VaultSession::open(self.link(), keys, welcome, timeout).await
    }
}

/// Refuses if the release has no vault for `item`. The image may be too old to refuse by itself.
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
