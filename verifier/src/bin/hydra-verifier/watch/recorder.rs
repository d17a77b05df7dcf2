//! Writes outcomes in batches and in order, and trims the history.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::QUEUE;
use super::health::{Health, RECORDING};
use crate::fleet::clock::{Time, millis};
use crate::fleet::evidence::Outcome;
use crate::fleet::policy::Policy;
use crate::fleet::standing::Verdict;
use crate::fleet::word;
use crate::store::{Retention, Shared, Store, Terms};

/// How long news waits for company.
const NEWS_WAIT: Duration = Duration::from_millis(25);

/// The longest that an outcome waits which only renews a verdict. It spares the disk.
const ROUTINE_WAIT: Duration = Duration::from_secs(1);

const RETRY: Duration = Duration::from_millis(500);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);

/// The policy, and the revision that it was read at.
type Cached = Arc<(Option<i64>, Policy)>;

/// Ends when all pollers have. A batch that cannot be written is tried until it can.
pub async fn record(
    store: Shared,
    mut queue: mpsc::Receiver<(Box<Outcome>, bool)>,
    terms: Terms,
    period: Duration,
    health: Arc<Health>,
) {
    let mut policy = Cached::default();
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
        policy = loop {
            let (batch, cached) = (batch.clone(), policy.clone());
            let written = store.with(move |store| write(store, &batch, cached, terms)).await;
            match health.note(RECORDING, written) {
                Some(policy) => break policy,
                None => sleep(RETRY).await,
            }
        };
    }
}

fn write(store: &mut Store, batch: &[Outcome], mut policy: Cached, terms: Terms) -> Result<Cached> {
    let news: Vec<_> = store.write(|store| {
        let revision = Some(store.revision()?);
        if policy.0 != revision {
            policy = Arc::new((revision, store.policy()?));
        }
        batch
            .iter()
            .filter_map(|outcome| store.take(outcome, &policy.1, terms).transpose())
            .collect()
    })?;
    for device in news {
        let line = format!("{} is {}: {}", device.id, word(device.verdict), device.reason);
        match device.verdict {
            Verdict::Trusted => tracing::info!("{line}"),
            _ => tracing::warn!("{line}"),
        }
    }
    Ok(policy)
}

/// It counts from the calendar at its start, so a jump of that erases nothing.
pub async fn prune(store: Shared, keep: Duration, per_device: u32) -> Result<()> {
    let (Time(calendar), start) = (Time::now(), Instant::now());
    loop {
        let since = Time(calendar + millis(start.elapsed()) - millis(keep));
        let pruned =
            store.with(move |store| store.write(|s| s.prune(Retention { since, per_device })));
        if let Err(error) = pruned.await {
            tracing::error!("the history was not trimmed: {error:#}");
        }
        sleep(PRUNE_INTERVAL).await;
    }
}
