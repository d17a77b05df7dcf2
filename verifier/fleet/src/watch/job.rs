//! One job: what it needs from the store, and its way to the device.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_files::{Package, Reference};
use hydra_protocol::{Datagram, Keys, Nonce, Welcome};
use tokio::time::{Instant, sleep};

use super::mailbox::Mailbox;
use super::peers::Peers;
use super::poller::PollerContext;
use super::sockets::SharedTransport;
use crate::jobs::JobRecord;
use crate::model::{Begun, DeviceState, Job, Work};
use crate::rules::DataChoices;
use crate::store::{Access, StoreError};
use crate::sync::lock;
use crate::view::View;
use crate::worker::Worker;
use hydra_verifier_core::recovery::{
    Effect, Expected, Journal, Operation, OperationRun, Outcome, Recording, Timeouts, Update,
};
use hydra_verifier_core::transport::random_nonce;
use hydra_verifier_core::{Attestation, Error, Platform, Transport, WriteCursor};

const LAPSED: &str = "no watcher took it up within an hour";

/// How long a job waits before it tries again to store what it has found.
const STORE_RETRY: Duration = Duration::from_millis(500);

/// The releases that jobs are using. Each is in memory once.
#[derive(Default)]
pub struct Materials {
    references: Shared<Reference>,
    packages: Shared<Package>,
}

type Shared<T> = Mutex<HashMap<String, Weak<T>>>;

/// A job with all that it needs.
pub struct ReadyJob {
    device: i64,
    number: i64,
    /// The boot to which an earlier watcher may have sent the job's order.
    ordered_in: Option<String>,
    session: Nonce,
    /// Whether it may still look for the effect of an earlier order, but send no new one.
    has_lapsed: bool,
    cursor: WriteCursor,
    task: Operation,
    running: Option<Expected>,
    patience: Timeouts,
    reached_at: Option<SocketAddr>,
}

impl Materials {
    /// A device's number and its job's, and either the job or why it cannot be done.
    pub fn prepare(
        &self,
        view: &View,
        device: DeviceState,
    ) -> Result<((i64, i64), Result<ReadyJob, Outcome>)> {
        let job = view.job(device.number)?.context("a pending job is missing")?;
        let refuse = |why: &str| Err(Outcome::new(Effect::Refused, why));
        let ready = match self.ready(view, &device, &job) {
            _ if device.revoked => refuse("its key is revoked"),
            _ if job.begun.is_none() && job.has_lapsed(&view.moment) => refuse(LAPSED),
            Ok(Some(ready)) => Ok(ready),
            Ok(None) => refuse("the fleet lacks the release, or the device's own bytes for it"),
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Damaged(_))) => {
                refuse(&error.to_string())
            }
            Err(error) => return Err(error),
        };
        Ok(((device.number, job.number), ready))
    }

    fn ready(&self, view: &View, device: &DeviceState, job: &Job) -> Result<Option<ReadyJob>> {
        let running =
            device.observations.release.as_ref().map(|id| self.expected(view, device, id));
        let task = match &job.work {
            Work::Reset => Operation::Reset,
            Work::Heal(domains) => Operation::Heal(domains.clone()),
            Work::Erase => Operation::Erase,
            Work::Update { release, soak } => {
                let package = shared(&self.packages, release, || view.store.package(release))?;
                let Some((package, expected)) = package.zip(self.expected(view, device, release)?)
                else {
                    return Ok(None);
                };
                Operation::Update(Update { package, expected, attempt: job.attempt(), soak: *soak })
            }
        };
        let running = running.transpose()?.flatten();
        let reached_at = device.observations.reached_at;
        Ok(Some(ReadyJob {
            device: device.number,
            number: job.number,
            ordered_in: job.begun.as_ref().map(|begun| begun.boot_id.clone()),
            session: job.begun.as_ref().map_or_else(random_nonce, |begun| begun.session),
            has_lapsed: job.has_lapsed(&view.moment),
            cursor: view.store.cursor(device.number)?.unwrap_or_default(),
            task,
            running,
            patience: job.timeouts,
            reached_at,
        }))
    }

    fn expected(
        &self,
        view: &View,
        device: &DeviceState,
        release: &str,
    ) -> Result<Option<Expected>> {
        let Some(reference) = shared(&self.references, release, || view.store.reference(release))?
        else {
            return Ok(None);
        };
        let given =
            view.store.given_bytes(&[device.number])?.remove(&device.number).unwrap_or_default();
        let seen = device.observations.data.as_ref().map_or(0, |seen| seen.number);
        let mut choices = DataChoices::new(&reference, &given).all;
        choices.retain(|choice| seen < choice.until);
        // As in an attestation, differences are counted from the bytes that it was last seen with.
        choices.sort_by_key(|choice| choice.since > seen);
        let own: Vec<_> = choices.into_iter().map(|choice| choice.digests).collect();
        Ok((!own.is_empty()).then_some(Expected { reference, own }))
    }
}

fn shared<T>(
    kept: &Shared<T>,
    release: &str,
    load: impl FnOnce() -> Result<Option<T>>,
) -> Result<Option<Arc<T>>> {
    if let Some(found) = lock(kept).get(release).and_then(Weak::upgrade) {
        return Ok(Some(found));
    }
    Ok(load()?
        .map(Arc::new)
        .inspect(|loaded| _ = lock(kept).insert(release.into(), Arc::downgrade(loaded))))
}

impl ReadyJob {
    /// What must be stored before an order goes to the boot that gave `welcome`, or why none may.
    pub(crate) fn record(
        &self,
        welcome: &Welcome,
        found: Option<&Attestation>,
    ) -> Result<JobRecord, String> {
        if self.has_lapsed {
            return Err(format!("{LAPSED}, and an earlier watcher may have done it"));
        }
        let begun = Begun { boot_id: welcome.boot_id.to_string(), session: self.session };
        Ok(JobRecord { device: self.device, job: self.number, begun, found: found.cloned() })
    }

    /// Does the job over any transport.
    pub async fn run(
        &self,
        transport: &mut impl Transport,
        keys: &Keys,
        platform: Platform,
        load_time: Duration,
        journal: &mut dyn Journal,
    ) -> Outcome {
        let mut progress = |_| ();
        let run = OperationRun::new(transport, keys, platform, self.patience, &mut progress)
            .with_journal(journal)
            .with_load_time(load_time)
            .with_cursor(self.cursor.clone())
            .with_session(self.session)
            .resuming(self.ordered_in.clone());
        let outcome = run.run(&self.task, self.running.as_ref()).await;
        outcome.unwrap_or_else(|error| Outcome::new(Effect::Refused, error.to_string()))
    }

    pub(super) async fn carry_out(
        self,
        context: &PollerContext,
        mailbox: &Mailbox,
        worker: &Worker,
    ) -> Outcome {
        let enrolment = mailbox.enrolment();
        let mut peers = Peers::default();
        // Without its enrolled address, it may still be where it was last heard from.
        let _ = peers.refresh(enrolment.address.as_ref(), self.patience.silence).await;
        let shared = context.sockets.transport(Vec::new(), Duration::MAX);
        let keys = Keys::new(&enrolment.key);
        let mut transport = Following { shared, peers, reached_at: self.reached_at, mailbox };
        let journal = &mut StoreJournal { job: &self, worker };
        let load_time = context.settings.load_time;
        let outcome = self.run(&mut transport, &keys, enrolment.platform, load_time, journal).await;
        let id = &enrolment.id;
        let service = self.task.service();
        match outcome.effect {
            Effect::Shown => tracing::info!("{service} of {id}: done: {}", outcome.reason),
            effect => tracing::warn!("{service} of {id}: {effect}: {}", outcome.reason),
        }
        outcome
    }
}

/// Keeps a job's records in the fleet's database.
struct StoreJournal<'a> {
    job: &'a ReadyJob,
    worker: &'a Worker,
}

impl Journal for StoreJournal<'_> {
    fn record<'a>(
        &'a mut self,
        welcome: &'a Welcome,
        found: Option<&'a Attestation>,
    ) -> Recording<'a> {
        Box::pin(async move {
            let record = self.job.record(welcome, found)?;
            let start = Instant::now();
            loop {
                let record = record.clone();
                let stored = self
                    .worker
                    .with(move |fleet| fleet.access(Access::Write, |view| view.begin_job(&record)));
                match stored.await {
                    Ok(true) => return Ok(()),
                    Ok(false) => return Err("the command has been ended".into()),
                    Err(_) if start.elapsed() < self.job.patience.silence => {
                        sleep(STORE_RETRY).await
                    }
                    Err(error) => return Err(format!("{error:#}")),
                }
            }
        })
    }
}

/// Follows a device's check-ins. Behind NAT, it comes back from a reboot at another address.
struct Following<'a> {
    shared: SharedTransport<'a>,
    peers: Peers,
    reached_at: Option<SocketAddr>,
    mailbox: &'a Mailbox,
}

impl Transport for Following<'_> {
    fn now(&self) -> Option<Duration> {
        self.shared.now()
    }

    fn send(&mut self, datagram: &[u8]) {
        self.shared.peers = self.peers.all(self.reached_at, self.mailbox.latest_hint());
        self.shared.send(datagram);
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        self.shared.receive(until).await
    }

    fn send_error(&self) -> Option<String> {
        self.shared.send_error()
    }
}
