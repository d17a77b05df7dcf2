//! Carries out the jobs of this watcher's devices, and gives them those of roll-outs and remedies.
//!
//! A job runs beside its device's attestations, so no verdict lapses during a long update. It stays
//! pending in the store until it has ended, so whichever watcher has the device next takes it up.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::job::{Materials, ReadyJob};
use super::mailbox::{Mailbox, Mailboxes};
use super::poller::PollerContext;
use super::schedule::Schedule;
use super::settings::STORE_POLL_INTERVAL;
use crate::handle::Fleet;
use crate::health::JOBS;
use crate::store::Access;
use crate::worker::Worker;
use hydra_verifier_core::recovery::{Outcome, Timeouts};

/// Each has a thread, because it hashes and deflates whole images.
const MOST_AT_ONCE: usize = 64;

/// How often roll-outs and findings are looked at.
const PLANNING_INTERVAL: Duration = Duration::from_millis(500);

/// A device's number, and its job's.
type JobId = (i64, i64);

pub struct Dispatcher {
    worker: Worker,
    mailboxes: Arc<Mailboxes>,
    schedule: Arc<Schedule>,
    context: Arc<PollerContext>,
    materials: Arc<Materials>,
    /// Dropping a sender stops its job.
    running: HashMap<JobId, oneshot::Sender<()>>,
    tasks: JoinSet<(JobId, Option<Outcome>)>,
    /// What the store has yet to take.
    ended: Vec<(JobId, Outcome)>,
    next_plan: Instant,
    next_remedy: Instant,
}

impl Dispatcher {
    pub fn new(
        worker: Worker,
        mailboxes: Arc<Mailboxes>,
        schedule: Arc<Schedule>,
        context: Arc<PollerContext>,
    ) -> Self {
        let (materials, running, tasks, ended) = Default::default();
        let now = Instant::now();
        Self {
            worker,
            mailboxes,
            schedule,
            context,
            materials,
            running,
            tasks,
            ended,
            next_plan: now,
            next_remedy: now,
        }
    }

    /// It ends only if a job panics.
    pub async fn run(mut self) -> Result<()> {
        loop {
            while let Some(joined) = self.tasks.try_join_next() {
                let (id, outcome) = joined?;
                self.running.remove(&id);
                self.ended.extend(outcome.map(|outcome| (id, outcome)));
            }
            let result = self.turn().await;
            self.context.health.note(JOBS, result);
            sleep(STORE_POLL_INTERVAL).await;
        }
    }

    async fn turn(&mut self) -> Result<()> {
        // Until its end is stored, a job would look pending, and be started again.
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
        // Its verdict should show what was done.
        self.ended
            .drain(..)
            .for_each(|((device, _), _)| self.schedule.hasten(device, Duration::ZERO));
        Ok(())
    }

    async fn plan(&mut self) -> Result<()> {
        self.worker.with(Fleet::tick).await?;
        self.worker.with(Fleet::advance_rollouts).await?;
        let settings = &self.context.settings;
        if let Some(remedy) = settings.remedy.clone().filter(|_| Instant::now() >= self.next_remedy)
        {
            let schedule = self.schedule.clone();
            let spacing = remedy.spacing;
            let patience = Timeouts { silence: settings.timeout, ..Timeouts::default() };
            if self
                .worker
                .with(move |fleet| fleet.apply_remedy(&remedy, patience, |n| schedule.has(n)))
                .await?
            {
                self.next_remedy = Instant::now() + spacing;
            }
        }
        Ok(())
    }

    /// Stops the jobs that have been cancelled or have become another watcher's, and starts new ones.
    async fn follow_store(&mut self) -> Result<()> {
        let running: HashSet<JobId> = self.running.keys().copied().collect();
        let schedule = self.schedule.clone();
        let materials = self.materials.clone();
        let mailboxes = self.mailboxes.clone();
        let read = move |fleet: &mut Fleet| {
            fleet.read(|view| {
                let is_running = |device: &i64| running.iter().any(|(other, _)| other == device);
                let (old, new): (Vec<_>, Vec<_>) =
                    view.store.devices_with_jobs()?.into_iter().partition(is_running);
                let jobs =
                    view.store.jobs(&old)?.into_iter().filter(|(device, _)| schedule.has(*device));
                let wanted: HashSet<JobId> =
                    jobs.map(|(device, job)| (device, job.number)).collect();
                // Nobody has a device without a key, so any watcher ends its job.
                let takes =
                    |device: &i64| schedule.has(*device) || mailboxes.by_number(*device).is_none();
                let new = Vec::from_iter(
                    new.into_iter().filter(takes).take(MOST_AT_ONCE - running.len()),
                );
                let new = view.store.devices(&new)?.into_iter();
                Ok((
                    wanted,
                    new.map(|device| materials.prepare(view, device))
                        .collect::<Result<Vec<_>>>()?,
                ))
            })
        };
        let (wanted, new) = self.worker.with(read).await?;
        self.running.retain(|id, _| wanted.contains(id));
        for (id, prepared) in new {
            match (prepared, self.mailboxes.by_number(id.0)) {
                (Err(outcome), _) => self.ended.push((id, outcome)),
                (Ok(job), Some(mailbox)) => self.start(id, job, mailbox),
                (Ok(_), None) => {}
            }
        }
        Ok(())
    }

    fn start(&mut self, id: JobId, job: ReadyJob, mailbox: Arc<Mailbox>) {
        let (stop, stopped) = oneshot::channel();
        let context = self.context.clone();
        let worker = self.worker.clone();
        let runtime = tokio::runtime::Handle::current();
        self.running.insert(id, stop);
        self.tasks.spawn_blocking(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = stopped => (id, None),
                    outcome = job.carry_out(&context, &mailbox, &worker) => (id, Some(outcome)),
                }
            })
        });
    }
}
