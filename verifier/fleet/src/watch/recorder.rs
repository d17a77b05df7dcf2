//! Writes outcomes in batches, and tells all readers when it cannot.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::health::{Health, RECORDING};
use crate::model::{DeviceStatus, FleetVerdict, Outcome};
use crate::rules::Backlog;
use crate::store::Lease;
use crate::sync::lock;
use crate::worker::Worker;

/// How long an outcome that is news waits, so that others can share its transaction.
const NEWS_WAIT: Duration = Duration::from_millis(25);

/// The longest that an outcome waits which only renews a verdict. It spares the disk.
const ROUTINE_WAIT: Duration = Duration::from_secs(1);

/// The longest that bad news may wait for the store while any device is shown as trusted.
const STALL: Duration = Duration::from_secs(1);

const RETRY: Duration = Duration::from_millis(500);

/// Where pollers leave their outcomes.
#[derive(Default)]
pub struct Inbox {
    backlog: Mutex<Backlog>,
    arrived: Notify,
    news_arrived: Notify,
}

pub struct Recorder {
    pub worker: Worker,
    pub inbox: Arc<Inbox>,
    pub lease: Arc<dyn Lease>,
    pub debounce: u32,
    pub health: Arc<Health>,
}

impl Inbox {
    /// How many devices have outcomes that the recorder has yet to take.
    pub fn devices_waiting(&self) -> usize {
        lock(&self.backlog).len()
    }

    /// Returns once the device may be tried again, which is at once unless the store is far behind.
    pub async fn push(&self, outcome: Outcome) {
        let device = outcome.device;
        if outcome.is_news {
            self.news_arrived.notify_one();
        }
        lock(&self.backlog).push(outcome);
        self.arrived.notify_one();
        while lock(&self.backlog).is_full(device) {
            sleep(RETRY).await;
        }
    }
}

impl Recorder {
    /// Goes on until `stop` is dropped, and then records what is left.
    pub async fn run(self, period: Duration, mut stop: oneshot::Receiver<()>) {
        let mut is_stopping = false;
        while !is_stopping {
            let gathered = async {
                self.inbox.arrived.notified().await;
                let wait = ROUTINE_WAIT.min(period / 8);
                if timeout(wait, self.inbox.news_arrived.notified()).await.is_ok() {
                    sleep(NEWS_WAIT.min(wait)).await;
                }
            };
            is_stopping = tokio::select! { () = gathered => false, _ = &mut stop => true };
            let batch = std::mem::take(&mut *lock(&self.inbox.backlog));
            let start = Instant::now();
            if !batch.is_empty() {
                self.write(Arc::new(batch)).await;
            }
            // Bad news that came during a long wait is written first.
            let has_caught_up = start.elapsed() < RETRY || !lock(&self.inbox.backlog).casts_doubt();
            while has_caught_up && !self.lease.vouch() {
                sleep(NEWS_WAIT).await;
            }
        }
    }

    /// Tries until it has worked.
    async fn write(&self, batch: Arc<Backlog>) {
        let run = self.lease.run();
        let debounce = self.debounce;
        let mut logged = HashSet::new();
        loop {
            let outcomes = batch.clone();
            let mut writing = pin!(self.worker.with(move |fleet| {
                fleet.record(&outcomes, run, debounce).map(|news| news.iter().for_each(log))
            }));
            let written = loop {
                if let Ok(written) = timeout(STALL, &mut writing).await {
                    break written;
                } else if batch.casts_doubt() || lock(&self.inbox.backlog).casts_doubt() {
                    self.lease.stop_vouching();
                }
            };
            if written.is_err() {
                self.lease.stop_vouching();
            }
            if self.health.note(RECORDING, written).is_some() {
                return;
            }
            for outcome in batch.iter().chain(lock(&self.inbox.backlog).iter()) {
                if outcome.has_finding() && logged.insert(outcome.device) {
                    let Outcome { id, observations: evidence, .. } = outcome;
                    let verdict = evidence.cause.verdict();
                    let reason = &evidence.reason;
                    tracing::error!("{id} is {verdict}, and that cannot be stored yet: {reason}");
                }
            }
            sleep(RETRY).await;
        }
    }
}

fn log(device: &DeviceStatus) {
    let line = format!("{} is {}: {}", device.id, device.verdict, device.reason);
    match device.verdict {
        FleetVerdict::Trusted => tracing::info!("{line}"),
        _ => tracing::warn!("{line}"),
    }
}
