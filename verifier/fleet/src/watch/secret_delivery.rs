//! Checks that a device's vault is the enrolled one, and gives it its secrets, once in each boot.
//!
//! Only the store knows of every open finding, and of what the policy allows. So a secret goes only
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
use crate::store::Access;
use crate::worker::Worker;
use hydra_verifier_core::recovery::Stop;
use hydra_verifier_core::vault::{Recipient, VaultSession};
use hydra_verifier_core::{Transport, greet};

/// How long an attempt may take to be stored. After that, the next one tries again.
const STORING_TIME: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How many timeouts a vault gets for its evidence. That of an earlier release hashes all memory.
const EVIDENCE_TIMEOUTS: u32 = 5;

pub struct SecretDelivery {
    worker: Worker,
    stored: Batch<Stored>,
}

/// A device and its secrets, as the store has them.
pub struct Stored {
    device: DeviceState,
    /// Whether it is trusted, and its vault is not being erased.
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
    /// It is not known to be trusted.
    NotYet,
    Now(Box<Stored>),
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
                // A vault keeps one result, so another command would replace the proof of an erase.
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

    /// Asks the store, once that has the attempt.
    pub async fn owed(&self, attempt: &CleanAttempt<'_>) -> Result<Owed> {
        let Enrolment { number, generation, .. } = attempt.enrolment;
        let start = Instant::now();
        while start.elapsed() < STORING_TIME {
            let Some(mut stored) = self.stored.read(*number).await? else {
                return Ok(Owed::Nothing);
            };
            // A stranger can name the device's boot, so what it was refused is still owed.
            let is_in_doubt = stored.vault.as_ref().is_some_and(|vault| vault.doubt.is_some());
            stored.secrets.retain(|kept| {
                kept.offer.as_ref().is_none_or(|offer| {
                    offer.boot_id != attempt.boot_id || (is_in_doubt && offer.refusal.is_some())
                })
            });
            let device = &stored.device;
            if stored.secrets.is_empty() && !attempt.reference.has_vault_clients() {
                return Ok(Owed::Nothing);
            } else if !device.findings.is_empty() {
                break;
            } else if device.last_attempt.is_some_and(|last| last.began == attempt.began) {
                let is_same = device.generation == *generation
                    && device.observations.boot_id.as_deref() == Some(attempt.boot_id);
                return Ok(if is_same && stored.is_ready {
                    Owed::Now(stored.into())
                } else {
                    Owed::NotYet
                });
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
        patience: Duration,
    ) -> Result<bool> {
        let keys = Keys::new(&attempt.enrolment.key);
        let welcome = greet(transport, &keys).await?;
        let Some(welcome) =
            welcome.filter(|welcome| welcome.boot_id.to_string() == attempt.boot_id)
        else {
            return Ok(false);
        };
        let link = Link { keys: &keys, welcome: &welcome, reference: attempt.reference, patience };
        let mut vault = match link.find_vault(transport, enrolled.as_ref()).await {
            Ok(found) => found,
            Err(stop @ Stop::Declined(_)) if !VaultSession::is_temporary(&stop) => {
                Err(format!("its vault cannot prove to be the enrolled one: {stop}"))
            }
            Err(_) => return Ok(false),
        };
        let seen = match &vault {
            Ok(recipient) => Some(EnrolledVault {
                limit: recipient.limit().map(Into::into),
                ..EnrolledVault::new(recipient.fingerprint())
            }),
            Err(_) if !attempt.reference.has_vault_clients() => None,
            Err(why) => {
                enrolled.clone().map(|old| EnrolledVault { doubt: Some(why.clone()), ..old })
            }
        };
        let is_in_doubt = seen.as_ref().is_some_and(|seen| seen.doubt.is_some());
        // A vault's enrolment is stored before it gets anything.
        if let Some(seen) = seen.filter(|seen| Some(seen) != enrolled.as_ref())
            && !self.write(move |view| view.note_vault(device.number, &seen)).await?
        {
            return Ok(false);
        }

        let mut offers = Vec::new();
        let mut is_whole = true;
        for kept in &secrets {
            let Ok(refusal) = offer(transport, attempt, &device, kept, &mut vault).await else {
                is_whole = false;
                break;
            };
            let is_known = |old: &Offer| old.boot_id == attempt.boot_id && old.refusal == refusal;
            if !kept.offer.as_ref().is_some_and(is_known) {
                offers
                    .push((kept.item.clone(), Offer { boot_id: attempt.boot_id.into(), refusal }));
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

/// What it takes to reach one boot's vault.
struct Link<'a> {
    keys: &'a Keys,
    welcome: &'a Welcome,
    reference: &'a Reference,
    patience: Duration,
}

impl<'a> Link<'a> {
    /// The enrolled vault or, if none is enrolled yet, whichever answers. Otherwise, why there is none.
    async fn find_vault(
        &self,
        transport: &mut impl Transport,
        enrolled: Option<&EnrolledVault>,
    ) -> Result<Result<Recipient<'a>, String>, Stop> {
        if !self.reference.has_vault_clients() {
            return Ok(Err("its release has no vault that serves a domain".into()));
        }
        // The first question is a short one, so that a silent vault costs one timeout and no more.
        let shown = VaultSession::open(transport, self.keys, self.welcome, self.patience)
            .await?
            .fingerprint()?;
        let enrolled = enrolled.map_or(shown, |vault| vault.fingerprint);
        let patience = self.patience * EVIDENCE_TIMEOUTS;
        let orders = VaultSession::open(transport, self.keys, self.welcome, patience).await?;
        let proof = Recipient::authenticate(orders, transport, enrolled, self.reference).await?;
        Ok(proof.map_err(|stranger| stranger.to_string()))
    }
}

/// Delivers one secret, or returns why it is refused in this boot. It fails if the vault does not answer.
async fn offer(
    transport: &mut impl Transport,
    CleanAttempt { reference, enrolment, .. }: &CleanAttempt<'_>,
    device: &DeviceState,
    kept: &StoredSecret,
    vault: &mut Result<Recipient<'_>, String>,
) -> Result<Option<String>, Stop> {
    if let Some(cause) = kept.hold(device) {
        return Ok(Some(cause));
    }
    let item = &kept.item;
    Ok(match (&kept.secret, vault) {
        (None, _) => Some("the fleet's copy is damaged; set it again".into()),
        _ if !reference.vault().is_some_and(|vault| vault.serves(item.pd())) => {
            Some(format!("its release has no vault that serves {}", item.pd()))
        }
        (_, Err(why)) => Some(why.clone()),
        (Some(secret), Ok(vault)) => match vault.objection(reference, enrolment.platform, secret) {
            Some(objection) => Some(objection),
            None => match vault.deliver(transport, secret).await {
                Ok(()) => None,
                Err(stop @ Stop::Declined(_)) => Some(stop.to_string()),
                Err(stop) => return Err(stop),
            },
        },
    })
}
