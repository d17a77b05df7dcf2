//! Carries out the jobs of this watcher's devices, and makes jobs for roll-outs and findings.
//!
//! A job runs beside its device's attestations, so no verdict lapses during a long update. A job
//! stays pending in the store until it ends, so whichever watcher has the device next resumes it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::job::{ReadyJob, ReleaseCache};
use super::mailbox::Mailbox;
use super::settings::STORE_POLL_INTERVAL;
use crate::service::health::JOBS;
use crate::service::worker::Worker;
use crate::store::Access;
use crate::transaction::Fleet;
use hydra_verifier_core::recovery::{Outcome, Timeouts};

/// Each job has a thread, because an update hashes and deflates whole images.
const MOST_AT_ONCE: usize = 64;

/// How often the dispatcher checks whether roll-outs and findings call for new jobs.
const PLANNING_INTERVAL: Duration = Duration::from_millis(500);

/// A device's number, and its job's.
type JobId = (i64, i64);

struct Dispatcher {
    worker: Worker,
    shared: Arc<Shared>,
    releases: Arc<ReleaseCache>,
    /// Dropping a sender stops its job.
    running: HashMap<JobId, oneshot::Sender<()>>,
    tasks: JoinSet<(JobId, Option<Outcome>)>,
    /// The jobs that have ended, and whose outcomes are not stored yet.
    ended: Vec<(JobId, Outcome)>,
    next_plan: Instant,
    next_automatic_action: Instant,
}

/// Runs the dispatcher, and returns only if a job panics.
pub async fn run(worker: Worker, shared: Arc<Shared>) -> Result<()> {
    let mut dispatcher = Dispatcher {
        worker,
        shared: shared.clone(),
        releases: Arc::default(),
        running: HashMap::new(),
        tasks: JoinSet::new(),
        ended: Vec::new(),
        next_plan: Instant::now(),
        next_automatic_action: Instant::now(),
    };
    loop {
        while let Some(joined) = dispatcher.tasks.try_join_next() {
            let (id, outcome) = joined?;
            dispatcher.running.remove(&id);
            dispatcher.ended.extend(outcome.map(|outcome| (id, outcome)));
        }
        shared.health.note(JOBS, dispatcher.step().await);
        sleep(STORE_POLL_INTERVAL).await;
    }
}

impl Dispatcher {
    async fn step(&mut self) -> Result<()> {
        // Store ended jobs first, or they would seem pending and be started again.
        self.record().await?;
        if Instant::now() >= self.next_plan {
            self.next_plan = Instant::now() + PLANNING_INTERVAL;
            self.plan().await?;
        }
        self.follow_store().await
    }

    async fn record(&mut self) -> Result<()> {
        if self.ended.is_empty() {
            return Ok(());
        }
        let ended = self.ended.clone();
        let write = move |fleet: &mut Fleet| {
            fleet.access(Access::Write, |view| {
                ended.into_iter().try_for_each(|((device, number), outcome)| {
                    view.end_job(device, number, outcome)
                })
            })
        };
        self.worker.with(write).await?;
        // Attest each device now, so that its verdict shows what the job has done.
        for ((device, _), _) in self.ended.drain(..) {
            self.shared.schedule.hasten(device, Duration::ZERO);
        }
        Ok(())
    }

    async fn plan(&mut self) -> Result<()> {
        self.worker.with(Fleet::tick).await?;
        self.worker.with(Fleet::advance_rollouts).await?;
        let shared = self.shared.clone();
        let remedy = shared.settings.remedy.clone();
        if let Some(remedy) = remedy.filter(|_| Instant::now() >= self.next_automatic_action) {
            let spacing = remedy.spacing;
            let timeouts =
                Timeouts { silence: shared.settings.timing.timeout, ..Timeouts::default() };
            let is_own = move |device| shared.schedule.has(device);
            if self
                .worker
                .with(move |fleet| fleet.queue_automatic_action(&remedy, timeouts, is_own))
                .await?
            {
                self.next_automatic_action = Instant::now() + spacing;
            }
        }
        Ok(())
    }

    /// Stops the jobs that were cancelled or have become another watcher's, and starts new ones.
    async fn follow_store(&mut self) -> Result<()> {
        let running: HashSet<JobId> = self.running.keys().copied().collect();
        let shared = self.shared.clone();
        let releases = self.releases.clone();
        let read = move |fleet: &mut Fleet| {
            let Shared { schedule, mailboxes, .. } = &*shared;
            fleet.read(|view| {
                let is_running = |device: &i64| running.iter().any(|(other, _)| other == device);
                let (old, new): (Vec<_>, Vec<_>) =
                    view.store.devices_with_jobs()?.into_iter().partition(is_running);
                let jobs =
                    view.store.jobs(&old)?.into_iter().filter(|(device, _)| schedule.has(*device));
                let wanted: HashSet<JobId> =
                    jobs.map(|(device, job)| (device, job.number)).collect();
                // A device without a key belongs to no watcher, so any watcher may end its job.
                let takes =
                    |device: &i64| schedule.has(*device) || mailboxes.by_number(*device).is_none();
                let new = Vec::from_iter(
                    new.into_iter().filter(takes).take(MOST_AT_ONCE - running.len()),
                );
                let new = view.store.devices(&new)?.into_iter();
                let new = new.map(|device| releases.prepare(view, device));
                Ok((wanted, new.collect::<Result<Vec<_>>>()?))
            })
        };
        let (wanted, new) = self.worker.with(read).await?;
        self.running.retain(|id, _| wanted.contains(id));
        for (id, prepared) in new {
            match (prepared, self.shared.mailboxes.by_number(id.0)) {
                (Err(outcome), _) => self.ended.push((id, outcome)),
                (Ok(job), Some(mailbox)) => self.start(id, job, mailbox),
                (Ok(_), None) => {}
            }
        }
        Ok(())
    }

    fn start(&mut self, id: JobId, job: ReadyJob, mailbox: Arc<Mailbox>) {
        let (stop, stopped) = oneshot::channel();
        let shared = self.shared.clone();
        let worker = self.worker.clone();
        let runtime = tokio::runtime::Handle::current();
        self.running.insert(id, stop);
        self.tasks.spawn_blocking(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = stopped => (id, None),
                    outcome = job.carry_out(&shared, &mailbox, &worker) => (id, Some(outcome)),
                }
            })
        });
    }
}
