//! Stores outcomes in batches. While it cannot, the watcher stops vouching for the stored verdicts,
//! so that no reader is shown an old `trusted`.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use crate::model::{DeviceStatus, FleetVerdict, Outcome};
use crate::rules::Backlog;
use crate::service::health::RECORDING;
use crate::service::worker::Worker;
use crate::store::Lease;
use crate::sync::lock;

/// How long an outcome that is news waits, so that others can share its transaction.
const NEWS_WAIT: Duration = Duration::from_millis(25);

/// The longest wait of an outcome that only renews a verdict. Larger batches spare the disk.
const ROUTINE_WAIT: Duration = Duration::from_secs(1);

/// The longest that bad news may wait for the store while any device is shown as trusted.
const LONGEST_STALL: Duration = Duration::from_secs(1);

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Where pollers leave their outcomes.
#[derive(Default)]
pub struct Inbox {
    backlog: Mutex<Backlog>,
    arrived: Notify,
    news_arrived: Notify,
}

pub struct Recorder {
    pub worker: Worker,
    pub lease: Arc<dyn Lease>,
    pub shared: Arc<Shared>,
}

impl Inbox {
    /// Returns how many devices have outcomes that the recorder has yet to take.
    pub fn devices_waiting(&self) -> usize {
        lock(&self.backlog).len()
    }

    /// Queues an outcome. If the store is far behind, this waits, and so holds the poller back.
    pub async fn push(&self, outcome: Outcome) {
        let device = outcome.device;
        if outcome.is_news {
            self.news_arrived.notify_one();
        }
        lock(&self.backlog).push(outcome);
        self.arrived.notify_one();
        while lock(&self.backlog).is_full(device) {
            sleep(RETRY_INTERVAL).await;
        }
    }
}

impl Recorder {
    /// Records until the sender of `stop` is dropped, and then records what is left.
    pub async fn run(self, mut stop: oneshot::Receiver<()>) {
        let Shared { inbox, settings, .. } = &*self.shared;
        let mut is_stopping = false;
        while !is_stopping {
            let gathered = async {
                inbox.arrived.notified().await;
                let wait = ROUTINE_WAIT.min(settings.timing.period / 8);
                if timeout(wait, inbox.news_arrived.notified()).await.is_ok() {
                    sleep(NEWS_WAIT.min(wait)).await;
                }
            };
            is_stopping = tokio::select! { () = gathered => false, _ = &mut stop => true };
            let batch = std::mem::take(&mut *lock(&inbox.backlog));
            let start = Instant::now();
            if !batch.is_empty() {
                self.write(Arc::new(batch)).await;
            }
            // Bad news that came during a slow write must be stored before the watcher vouches.
            let has_caught_up =
                start.elapsed() < RETRY_INTERVAL || !lock(&inbox.backlog).has_bad_news();
            while has_caught_up && !self.lease.vouch() {
                sleep(NEWS_WAIT).await;
            }
        }
    }

    /// Stores a batch, and tries again until that succeeds.
    async fn write(&self, batch: Arc<Backlog>) {
        let Shared { run, ref inbox, ref health, .. } = *self.shared;
        let debounce = self.shared.settings.debounce;
        let mut logged = HashSet::new();
        loop {
            let outcomes = batch.clone();
            let mut writing = pin!(self.worker.with(move |fleet| {
                fleet.record(&outcomes, run, debounce).map(|news| news.iter().for_each(log))
            }));
            let written = loop {
                if let Ok(written) = timeout(LONGEST_STALL, &mut writing).await {
                    break written;
                } else if batch.has_bad_news() || lock(&inbox.backlog).has_bad_news() {
                    self.lease.stop_vouching();
                }
            };
            if written.is_err() {
                self.lease.stop_vouching();
            }
            if health.note(RECORDING, written).is_some() {
                return;
            }
            for outcome in batch.iter().chain(lock(&inbox.backlog).iter()) {
                if outcome.has_finding() && logged.insert(outcome.device) {
                    let Outcome { id, observations, .. } = outcome;
                    let verdict = observations.cause.verdict();
                    let reason = &observations.reason;
                    tracing::error!("{id} is {verdict}, and that cannot be stored yet: {reason}");
                }
            }
            sleep(RETRY_INTERVAL).await;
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
