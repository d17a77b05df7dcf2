//! The errands that end at a vault.

use hydra_evidence::orders::{Arguments, Verb};
use hydra_files::{Reference, VaultOffer, WriteCursor};
use hydra_protocol::{Objection, Welcome};
use hydra_vault_client::Error as VaultError;

use super::orders::VaultOrders;
use super::wanted::{Item, Secret, Wanted};
use crate::recovery::{Effect, Errand, Expected, Outcome, POLL, Step, Stop};
use crate::text::size;
use crate::{Error, Finding, Transport};

impl<'a, T: Transport> Errand<'a, T> {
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

    /// Delivers a secret, but only if all memory is what was shipped, and was not written since boot.
    pub async fn deliver(mut self, secret: &Secret, expected: &Expected) -> Result<Outcome, Error> {
        let ending = self.try_deliver(secret, expected).await;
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
                Wanted::Evidence { .. } => vault.ask(self.link(), Verb::Evidence, arguments).await,
                Wanted::CertificateRequest { .. } => {
                    vault.ask(self.link(), Verb::CertificateRequest, arguments).await
                }
            };
            // Another verifier has come between, or holds locks, or has used up the profile's rate.
            let may_pass = |stop: &Stop| {
                stop.is(Objection::Overtaken)
                    || matches!(stop, Stop::Declined(code) if *code == VaultError::CannotCheck as u8)
            };
            if !result.as_ref().is_err_and(may_pass) || self.transport.elapsed() >= until {
                return Ok(result?);
            }
            self.pause(POLL).await?;
        }
    }

    async fn try_deliver(&mut self, secret: &Secret, expected: &Expected) -> Step<Outcome> {
        check_offer(&expected.reference, Some(&secret.item))?;
        let attestation = self.measure(expected, &mut WriteCursor::default()).await?;
        let Some(welcome) = attestation.welcome.filter(|_| attestation.finding == Finding::Matches)
        else {
            return Ok(self.distrust("it was to get a secret", attestation));
        };
        // A long measurement leaves that welcome stale.
        let fresh = self.meet(None, self.patience.silence).await?;
        if fresh.boot_id != welcome.boot_id {
            return Err(Stop::Rebooted.into());
        }
        self.open_vault(&fresh).await?.deliver(self.link(), secret).await?;
        let reason = format!("it is trusted, and its vault holds {} until it reboots", secret.item);
        Ok(Outcome::new(Effect::Shown, reason))
    }

    /// Returns what that has shown.
    pub(crate) async fn erase_vault(
        &mut self,
        offer: &VaultOffer,
        welcome: &Welcome,
    ) -> Step<String> {
        match self.open_vault(welcome).await?.erase(self.link()).await? {
            _ if !offer.has_card => {
                Ok("its vault, which has no card, has dropped every item".into())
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

    async fn open_vault(&mut self, welcome: &Welcome) -> Result<VaultOrders<'a>, Stop> {
        let (keys, patience) = (self.keys, self.patience.silence);
        VaultOrders::open(self.link(), keys, welcome, patience).await
    }
}

/// An image without a vault may be too old to say so itself.
fn check_offer(reference: &Reference, item: Option<&Item>) -> Step<()> {
    let reason = match (reference.vault(), item) {
        (None, _) => "its release has no vault; see docs/vault.md".into(),
        (Some(vault), Some(item)) if !vault.serves(item.pd()) => {
            let clients = Vec::from_iter(vault.clients.iter().map(|client| &*client.pd));
            let others = if clients.is_empty() { "no domain".into() } else { clients.join(", ") };
            format!("its vault does not serve {}; it serves {others}", item.pd())
        }
        _ => return Ok(()),
    };
    Err(Outcome::new(Effect::Refused, reason).into())
}
