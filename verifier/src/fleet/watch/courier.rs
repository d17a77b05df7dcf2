//! Gives a device's vault its secrets, once in each boot.
//!
//! Only the store knows of every open finding, and of what the policy allows. So a secret goes only
//! after the attempt that found this boot clean has been stored, and has left the device trusted.

use std::time::Duration;

use anyhow::Result;
use hydra_files::Reference;
use hydra_protocol::Keys;
use tokio::time::{Instant, sleep};

use super::batch::Batch;
use super::mailbox::Enrolment;
use crate::fleet::model::{Cause, DeviceState, KeptSecret, Offer, Time};
use crate::fleet::rules::cause_at;
use crate::fleet::store::Access;
use crate::fleet::worker::Worker;
use crate::recovery::Stop;
use crate::vault::VaultOrders;
use crate::{Transport, greet};

/// How long an attempt may take to be stored. After that, the next one tries again.
const STORING_TIME: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Courier {
    worker: Worker,
    stored: Batch<Stored>,
}

/// A device that has secrets, as the store has it.
pub struct Stored {
    device: DeviceState,
    is_trusted: bool,
    secrets: Vec<KeptSecret>,
}

/// An attempt that has found a device's memory to match.
pub struct CleanAttempt<'a> {
    pub enrolment: &'a Enrolment,
    pub reference: &'a Reference,
    pub boot_id: &'a str,
    pub began: Time,
}

/// Whether a boot is owed any secret.
pub enum Owed {
    Nothing,
    /// It is not known to be trusted.
    NotYet,
    Now(Box<Stored>),
}

impl Courier {
    pub fn new(worker: Worker) -> Self {
        let stored = Batch::new(worker.clone(), |view, devices| {
            let (mut secrets, policy) = (view.store.secrets(devices)?, view.policy()?);
            let devices = view.store.devices(&Vec::from_iter(secrets.keys().copied()))?;
            let with_secrets = |device: DeviceState| {
                let is_trusted = cause_at(&device, policy, &view.moment) == Cause::Matches;
                let secrets = secrets.remove(&device.number).unwrap_or_default();
                (device.number, Stored { device, is_trusted, secrets })
            };
            Ok(devices.into_iter().map(with_secrets).collect())
        });
        Self { worker, stored }
    }

    /// Asks the store, once that has the attempt.
    pub async fn owed(&self, attempt: &CleanAttempt<'_>) -> Result<Owed> {
        let (Enrolment { number, generation, .. }, start) = (attempt.enrolment, Instant::now());
        let is_owed = |kept: &KeptSecret| {
            kept.offer.as_ref().is_none_or(|offer| offer.boot_id != attempt.boot_id)
        };
        while start.elapsed() < STORING_TIME {
            let Some(mut stored) = self.stored.read(*number).await? else {
                return Ok(Owed::Nothing);
            };
            stored.secrets.retain(is_owed);
            let device = &stored.device;
            if stored.secrets.is_empty() {
                return Ok(Owed::Nothing);
            } else if !device.findings.is_empty() {
                break;
            } else if device.last_attempt.is_some_and(|last| last.began == attempt.began) {
                let is_same = device.generation == *generation
                    && device.evidence.boot_id.as_deref() == Some(attempt.boot_id);
                return Ok(if is_same && stored.is_trusted {
                    Owed::Now(stored.into())
                } else {
                    Owed::NotYet
                });
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(Owed::NotYet)
    }

    /// Offers each. Returns false if the vault has not answered for them all.
    pub async fn deliver(
        &self,
        transport: &mut impl Transport,
        attempt: &CleanAttempt<'_>,
        Stored { device, secrets, .. }: Stored,
        patience: Duration,
    ) -> Result<bool> {
        let keys = Keys::new(&attempt.enrolment.key);
        let welcome = greet(transport, &keys).await?;
        let Some(welcome) =
            welcome.filter(|welcome| welcome.boot_id.to_string() == attempt.boot_id)
        else {
            return Ok(false);
        };
        let mut offers = Vec::new();
        for KeptSecret { item, secret, is_held, .. } in &secrets {
            let refusal = match secret {
                _ if *is_held => Some(
                    "it may have been withdrawn after the backup that was restored; set it again"
                        .into(),
                ),
                None => Some("the fleet's copy is damaged; set it again".into()),
                Some(_)
                    if !attempt.reference.vault().is_some_and(|vault| vault.serves(item.pd())) =>
                {
                    Some(format!("its release has no vault that serves {}", item.pd()))
                }
                Some(secret) => {
                    let deliver = async {
                        let mut vault =
                            VaultOrders::open(transport, &keys, &welcome, patience).await?;
                        vault.deliver(transport, secret).await
                    };
                    match deliver.await {
                        Ok(()) => None,
                        Err(stop @ Stop::Declined(_)) => Some(stop.to_string()),
                        Err(_) => break,
                    }
                }
            };
            offers.push((item.clone(), Offer { boot_id: attempt.boot_id.into(), refusal }));
        }
        let is_whole = offers.len() == secrets.len();
        let note =
            move |view: &crate::fleet::View| view.note_offers(device.number, device.edits, &offers);
        self.worker.with(|fleet| fleet.access(Access::Write, note)).await.map(|()| is_whole)
    }
}
