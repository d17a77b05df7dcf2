//! Loads what a job needs from the store, and carries the job out on its device.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_files::{DataPackage, Package, Reference};
use hydra_protocol::{Datagram, Keys, Nonce, Welcome};
use tokio::time::{Instant, sleep};

use super::Shared;
use super::mailbox::Mailbox;
use super::patches::{Patches, PendingPatch};
use super::peers::Peers;
use super::sockets::SharedTransport;
use crate::model::{Begun, DeviceState, Job, Work};
use crate::rules::DataChoices;
use crate::service::worker::Worker;
use crate::store::{Access, StoreError};
use crate::sync::lock;
use crate::transaction::View;
use crate::workflows::jobs::JobRecord;
use hydra_verifier_core::recovery::{
    Effect, Expected, Journal, Operation, OperationRun, Outcome, Recording, Timeouts, Update,
};
use hydra_verifier_core::transport::random_nonce;
use hydra_verifier_core::{Attestation, Error, Platform, Transport, WriteCursor};

const LAPSED: &str = "no watcher took it up within an hour";

const STORE_RETRY: Duration = Duration::from_millis(500);

/// The references and packages that running jobs use. Jobs on the same release share one copy.
#[derive(Default)]
pub struct ReleaseCache {
    references: Cache<Reference>,
    packages: Cache<Package>,
    patches: Patches,
}

type Cache<T> = Mutex<HashMap<String, Weak<T>>>;

pub struct ReadyJob {
    device: i64,
    number: i64,
    /// The boot to which an earlier watcher may have sent the job's command.
    commanded_in: Option<String>,
    session: Nonce,
    /// A job that has lapsed may check the effect of an earlier command, but must send no new one.
    has_lapsed: bool,
    cursor: WriteCursor,
    operation: Operation,
    patch: Option<PendingPatch>,
    running: Option<Expected>,
    timeouts: Timeouts,
    reached_at: Option<SocketAddr>,
}

impl ReleaseCache {
    /// Loads a device's pending job. Returns the numbers of the device and the job, and either the
    /// job or the outcome that refuses it.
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
            Ok(None) => refuse("the fleet lacks the release, or the per-device bytes for it"),
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Damaged(_))) => {
                refuse(&error.to_string())
            }
            Err(error) => return Err(error),
        };
        Ok(((device.number, job.number), ready))
    }

    fn ready(&self, view: &View, device: &DeviceState, job: &Job) -> Result<Option<ReadyJob>> {
        let running =
            device.observations.release.as_ref().map(|id| self.expected(view, device, id, None));
        let mut patch = None;
        let operation = match &job.work {
            Work::Reset => Operation::Reset,
            Work::Heal(domains) => Operation::Heal(domains.clone()),
            Work::Erase => Operation::Erase,
            Work::Update { release, soak } => {
                let package = cached(&self.packages, release, || view.store.package(release))?;
                let data = view.store.data_package(device.number, release)?.map(Arc::new);
                let expected = self.expected(view, device, release, data.as_deref())?;
                let Some((package, expected)) = package.zip(expected) else { return Ok(None) };
                if let Some(running) = &device.observations.release {
                    patch = self.patches.get(view, running, &package)?;
                }
                let attempt = job.attempt();
                Operation::Update(Update {
                    package,
                    patch: None,
                    data,
                    expected,
                    attempt,
                    soak: *soak,
                })
            }
        };
        Ok(Some(ReadyJob {
            device: device.number,
            number: job.number,
            commanded_in: job.begun.as_ref().map(|begun| begun.boot_id.clone()),
            session: job.begun.as_ref().map_or_else(random_nonce, |begun| begun.session),
            has_lapsed: job.has_lapsed(&view.moment),
            cursor: view.store.cursor(device.number)?.unwrap_or_default(),
            operation,
            patch,
            running: running.transpose()?.flatten(),
            timeouts: job.timeouts,
            reached_at: device.observations.reached_at,
        }))
    }

    /// Returns what a device may hold on a release. With `data`, only those bytes will do.
    fn expected(
        &self,
        view: &View,
        device: &DeviceState,
        release: &str,
        data: Option<&DataPackage>,
    ) -> Result<Option<Expected>> {
        let Some(reference) = cached(&self.references, release, || view.store.reference(release))?
        else {
            return Ok(None);
        };
        let mut given =
            view.store.given_bytes(&[device.number])?.remove(&device.number).unwrap_or_default();
        let sent = data.map(|data| data.parts(&reference)).unwrap_or_default();
        given.retain(|value| sent.get(&value.part).is_none_or(|bytes| *bytes == value.bytes));
        let seen = device.observations.data.as_ref().map_or(0, |seen| seen.number);
        let mut choices = DataChoices::new(&reference, &given).all;
        choices.retain(|choice| seen < choice.until);
        // As in an attestation, differences count from the bytes that the device last matched with.
        choices.sort_by_key(|choice| choice.since > seen);
        let own: Vec<_> = choices.into_iter().map(|choice| choice.digests).collect();
        Ok((!own.is_empty()).then_some(Expected { reference, own }))
    }
}

fn cached<T>(
    cache: &Cache<T>,
    release: &str,
    load: impl FnOnce() -> Result<Option<T>>,
) -> Result<Option<Arc<T>>> {
    if let Some(found) = lock(cache).get(release).and_then(Weak::upgrade) {
        return Ok(Some(found));
    }
    let Some(loaded) = load()?.map(Arc::new) else { return Ok(None) };
    lock(cache).insert(release.into(), Arc::downgrade(&loaded));
    Ok(Some(loaded))
}

impl ReadyJob {
    /// Returns what must be stored before a command goes to the boot that gave `welcome`. An error
    /// says why no command may be sent.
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

    /// Runs the job over any transport, which lets the fleet's simulation use it too.
    pub async fn run(
        &self,
        transport: &mut impl Transport,
        keys: &Keys,
        platform: Platform,
        load_time: Duration,
        journal: &mut dyn Journal,
    ) -> Outcome {
        let mut progress = |_| ();
        let operation_run =
            OperationRun::new(transport, keys, platform, self.timeouts, &mut progress)
                .with_journal(journal)
                .with_load_time(load_time)
                .with_cursor(self.cursor.clone())
                .with_session(self.session)
                .resuming(self.commanded_in.clone());
        let outcome = operation_run.run(&self.operation, self.running.as_ref()).await;
        outcome.unwrap_or_else(|error| Outcome::new(Effect::Refused, error.to_string()))
    }

    pub(super) async fn carry_out(
        mut self,
        shared: &Shared,
        mailbox: &Mailbox,
        worker: &Worker,
    ) -> Outcome {
        if let (Operation::Update(update), Some(patch)) = (&mut self.operation, &self.patch) {
            update.patch = patch.clone().compute().await;
        }
        let enrolment = mailbox.enrolment();
        let mut peers = Peers::default();
        // If the lookup fails, the device may still be where it was last heard from.
        let _ = peers.refresh(enrolment.address.as_ref(), self.timeouts.silence).await;
        let inner = shared.sockets.transport(Vec::new(), Duration::MAX);
        let keys = Keys::new(&enrolment.key);
        let mut transport =
            FollowingTransport { inner, peers, reached_at: self.reached_at, mailbox };
        let journal = &mut StoreJournal { job: &self, worker };
        let load_time = shared.settings.load_time;
        let outcome = self.run(&mut transport, &keys, enrolment.platform, load_time, journal).await;
        let id = &enrolment.id;
        let service = self.operation.service();
        match outcome.effect {
            Effect::Done => tracing::info!("{service} of {id}: done: {}", outcome.reason),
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
                    Err(_) if start.elapsed() < self.job.timeouts.silence => {
                        sleep(STORE_RETRY).await
                    }
                    Err(error) => return Err(format!("{error:#}")),
                }
            }
        })
    }
}

/// Follows a device's check-ins, because a device behind NAT has a new address after a reboot.
struct FollowingTransport<'a> {
    inner: SharedTransport<'a>,
    peers: Peers,
    reached_at: Option<SocketAddr>,
    mailbox: &'a Mailbox,
}

impl Transport for FollowingTransport<'_> {
    fn now(&self) -> Option<Duration> {
        self.inner.now()
    }

    fn send(&mut self, datagram: &[u8]) {
        self.inner.peers = self.peers.all(self.reached_at, self.mailbox.latest_hint());
        self.inner.send(datagram);
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        self.inner.receive(until).await
    }

    fn send_error(&self) -> Option<String> {
        self.inner.send_error()
    }
}
