//! Writes outcomes in batches and in order, and trims the history.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use crate::fleet::clock;
use crate::fleet::health::{Health, RECORDING};
use crate::fleet::model::{DeviceStatus, FleetVerdict, Outcome, Retention, Time, millis};
use crate::fleet::rules::Run;
use crate::fleet::store::Access;
use crate::fleet::worker::Worker;

/// Outcomes that may wait for the recorder. When the disk holds it up, the pollers wait too.
pub const QUEUE: usize = 4096;

/// How long an outcome that is news waits, so that others can share its transaction.
const NEWS_WAIT: Duration = Duration::from_millis(25);

/// The longest that an outcome waits which only renews a verdict. It spares the disk.
const ROUTINE_WAIT: Duration = Duration::from_secs(1);

const RETRY: Duration = Duration::from_millis(500);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);

/// Ends when all pollers have. A batch that cannot be written is tried until it can.
pub async fn record(
    worker: Worker,
    mut queue: mpsc::Receiver<(Box<Outcome>, bool)>,
    run: Run,
    period: Duration,
    health: Arc<Health>,
) {
    while let Some(first) = queue.recv().await {
        let (mut batch, mut next) = (Vec::new(), Some(first));
        let mut deadline = Instant::now() + ROUTINE_WAIT.min(period / 8);
        while let Some((outcome, is_news)) = next.take() {
            batch.push(*outcome);
            if is_news {
                deadline = deadline.min(Instant::now() + NEWS_WAIT);
            }
            if batch.len() < QUEUE {
                next = timeout_at(deadline, queue.recv()).await.ok().flatten();
            }
        }
        let batch = Arc::new(batch);
        loop {
            let batch = batch.clone();
            let recorded = worker
                .with(move |fleet| fleet.record(&batch, run).map(|news| news.iter().for_each(log)));
            match health.note(RECORDING, recorded.await) {
                Some(()) => break,
                None => sleep(RETRY).await,
            }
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

/// It counts from the calendar at its start, so a jump of that erases nothing.
pub async fn prune(worker: Worker, keep: Duration, per_device: u32) -> Result<()> {
    let (Time(calendar), start) = (clock::now().calendar, Instant::now());
    loop {
        let since = Time(calendar + millis(start.elapsed()) - millis(keep));
        let pruned = worker.with(move |fleet| {
            fleet.access(Access::Write, |view| {
                view.store.prune_events(Retention { since, per_device })
            })
        });
        if let Err(error) = pruned.await {
            tracing::error!("the history was not trimmed: {error:#}");
        }
        sleep(PRUNE_INTERVAL).await;
    }
}
