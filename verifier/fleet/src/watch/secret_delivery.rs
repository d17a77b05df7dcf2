//! Checks that a device's vault is the enrolled one, and delivers its secrets, once in each boot.
//!
//! Only the store knows every open finding, and what the policy allows. So secrets are sent only
//! after the attempt that found this boot clean has been stored, and has left the device trusted.

use std::time::Duration;

use anyhow::Result;
use hydra_files::Reference;
use hydra_protocol::{Keys, Welcome};
use tokio::time::{Instant, sleep};

use super::batch::Batch;
use super::mailbox::Enrolment;
use crate::View;
use crate::model::{Cause, DeviceState, EnrolledVault, Offer, StoredSecret, Time, Work};
use crate::rules::cause_at;
use crate::service::worker::Worker;
use crate::store::Access;
use hydra_verifier_core::recovery::Stop;
use hydra_verifier_core::vault::{Recipient, VaultSession};
use hydra_verifier_core::{Transport, greet};

/// How long to wait for an attempt to be stored. After that, the next attempt tries again.
const RECORDING_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How many timeouts a vault gets for its evidence. An earlier release's vault hashes all memory.
const EVIDENCE_TIMEOUTS: u32 = 5;

pub struct SecretDelivery {
    worker: Worker,
    stored: Batch<Stored>,
}

/// A device and its secrets, as the store has them.
pub struct Stored {
    device: DeviceState,
    /// Whether the device is trusted, and its vault is not being erased.
    is_ready: bool,
    secrets: Vec<StoredSecret>,
    vault: Option<EnrolledVault>,
}

/// An attempt that has found a device's memory to match.
pub struct CleanAttempt<'a> {
    pub enrolment: &'a Enrolment,
    pub reference: &'a Reference,
    pub boot_id: &'a str,
    pub began: Time,
}

/// Whether a boot is owed any secret, or a check of its vault.
pub enum Owed {
    Nothing,
    /// The device is not known to be trusted.
    NotYet,
    Now(Box<Stored>),
}

impl CleanAttempt<'_> {
    /// Decides what the boot is owed. Returns `None` if the store must first record this attempt.
    fn owed(&self, mut stored: Stored) -> Option<Owed> {
        // Another vault can claim the device's boot id, so secrets withheld from it are still owed.
        let is_in_doubt = stored.vault.as_ref().is_some_and(|vault| vault.doubt.is_some());
        let is_owed =
            |last: &Offer| last.boot_id != self.boot_id || (is_in_doubt && last.refusal.is_some());
        stored.secrets.retain(|secret| secret.offer.as_ref().is_none_or(is_owed));
        let device = &stored.device;
        if stored.secrets.is_empty() && !self.reference.has_vault_clients() {
            return Some(Owed::Nothing);
        }
        if !device.findings.is_empty() {
            return Some(Owed::NotYet);
        }
        if device.last_attempt?.began != self.began {
            return None;
        }
        let is_same = device.generation == self.enrolment.generation
            && device.observations.boot_id.as_deref() == Some(self.boot_id);
        Some(if is_same && stored.is_ready { Owed::Now(stored.into()) } else { Owed::NotYet })
    }
}

impl SecretDelivery {
    pub fn new(worker: Worker) -> Self {
        let stored = Batch::new(worker.clone(), |view, devices| {
            let mut secrets = view.store.secrets(devices)?;
            let policy = view.policy()?;
            let devices = view.store.devices(devices)?;
            let jobs =
                view.store.jobs(&Vec::from_iter(devices.iter().map(|device| device.number)))?;
            let with_secrets = |device: DeviceState| {
                // A vault keeps only one result, so a delivery would replace the proof of an erase.
                let is_erasing = jobs
                    .get(&device.number)
                    .is_some_and(|job| job.is_pending() && job.work == Work::Erase);
                let is_ready =
                    !is_erasing && cause_at(&device, policy, &view.moment) == Cause::Matches;
                let secrets = secrets.remove(&device.number).unwrap_or_default();
                let vault = view.store.enrolled_vault(device.number)?;
                Ok((device.number, Stored { device, is_ready, secrets, vault }))
            };
            devices.into_iter().map(with_secrets).collect()
        });
        Self { worker, stored }
    }

    /// Returns what the boot is owed, after waiting for the store to record the attempt.
    pub async fn owed(&self, attempt: &CleanAttempt<'_>) -> Result<Owed> {
        let start = Instant::now();
        while start.elapsed() < RECORDING_TIMEOUT {
            let Some(stored) = self.stored.read(attempt.enrolment.number).await? else {
                return Ok(Owed::Nothing);
            };
            if let Some(owed) = attempt.owed(stored) {
                return Ok(owed);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(Owed::NotYet)
    }

    /// Checks the vault, and offers it each secret. Returns false if that must be tried again.
    pub async fn deliver(
        &self,
        transport: &mut impl Transport,
        attempt: &CleanAttempt<'_>,
        Stored { device, secrets, vault: enrolled, .. }: Stored,
        timeout: Duration,
    ) -> Result<bool> {
        let keys = Keys::new(&attempt.enrolment.key);
        let welcome = greet(transport, &keys).await?;
        let Some(welcome) =
            welcome.filter(|welcome| welcome.boot_id.to_string() == attempt.boot_id)
        else {
            return Ok(false);
        };
        let found =
            find_vault(transport, &keys, &welcome, attempt.reference, enrolled.as_ref(), timeout);
        let mut vault = match found.await {
            Ok(found) => found,
            Err(stop @ Stop::VaultError(_)) if !VaultSession::is_temporary(&stop) => {
                Err(format!("its vault cannot prove to be the enrolled one: {stop}"))
            }
            Err(_) => return Ok(false),
        };
        let seen = match &vault {
            Ok(recipient) => Some(EnrolledVault {
                limit: recipient.caveat().map(Into::into),
                ..EnrolledVault::new(recipient.fingerprint())
            }),
            Err(_) if !attempt.reference.has_vault_clients() => None,
            Err(why) => {
                enrolled.clone().map(|old| EnrolledVault { doubt: Some(why.clone()), ..old })
            }
        };
        let is_in_doubt = seen.as_ref().is_some_and(|seen| seen.doubt.is_some());
        // The vault's enrolment must be stored before the vault gets any secret.
        if let Some(seen) = seen.filter(|seen| Some(seen) != enrolled.as_ref())
            && !self.write(move |view| view.note_vault(device.number, &seen)).await?
        {
            return Ok(false);
        }

        let mut offers = Vec::new();
        let mut is_whole = true;
        for stored in &secrets {
            let Ok(refusal) = offer(transport, attempt, &device, stored, &mut vault).await else {
                is_whole = false;
                break;
            };
            let is_known = |old: &Offer| old.boot_id == attempt.boot_id && old.refusal == refusal;
            if !stored.offer.as_ref().is_some_and(is_known) {
                let offer = Offer { boot_id: attempt.boot_id.into(), refusal };
                offers.push((stored.item.clone(), offer));
            }
        }
        if !offers.is_empty() {
            self.write(move |view| view.note_offers(device.number, device.edits, &offers)).await?;
        }
        Ok(is_whole && !is_in_doubt)
    }

    async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.worker.with(|fleet| fleet.access(Access::Write, change)).await
    }
}

/// Finds the enrolled vault or, if none is enrolled yet, whichever vault answers. The inner error
/// says why no vault may be given secrets.
async fn find_vault<'a>(
    transport: &mut impl Transport,
    keys: &'a Keys,
    welcome: &'a Welcome,
    reference: &'a Reference,
    enrolled: Option<&EnrolledVault>,
    timeout: Duration,
) -> Result<Result<Recipient<'a>, String>, Stop> {
    if !reference.has_vault_clients() {
        return Ok(Err("its release has no vault that serves a domain".into()));
    }
    // The first question is a short one, so that a silent vault costs one timeout and no more.
    let shown = VaultSession::open(transport, keys, welcome, timeout).await?.fingerprint()?;
    let enrolled = enrolled.map_or(shown, |vault| vault.fingerprint);
    let session = VaultSession::open(transport, keys, welcome, timeout * EVIDENCE_TIMEOUTS).await?;
    let proof = Recipient::authenticate(session, transport, enrolled, reference).await?;
    Ok(proof.map_err(|mismatch| mismatch.to_string()))
}

/// Delivers one secret, or returns why not in this boot. Fails if the vault does not answer.
async fn offer(
    transport: &mut impl Transport,
    CleanAttempt { reference, enrolment, .. }: &CleanAttempt<'_>,
    device: &DeviceState,
    stored: &StoredSecret,
    vault: &mut Result<Recipient<'_>, String>,
) -> Result<Option<String>, Stop> {
    if let Some(cause) = stored.hold(device) {
        return Ok(Some(cause));
    }
    let item = &stored.item;
    Ok(match (&stored.secret, vault) {
        (None, _) => Some("the fleet's copy is damaged; set it again".into()),
        _ if !reference.vault().is_some_and(|vault| vault.serves(item.pd())) => {
            Some(format!("its release has no vault that serves {}", item.pd()))
        }
        (_, Err(why)) => Some(why.clone()),
        (Some(secret), Ok(vault)) => {
            match vault.reason_to_withhold(reference, enrolment.platform, secret) {
                Some(refusal) => Some(refusal),
                None => match vault.deliver(transport, secret).await {
                    Ok(()) => None,
                    Err(stop @ Stop::VaultError(_)) => Some(stop.to_string()),
                    Err(stop) => return Err(stop),
                },
            }
        }
    })
}
