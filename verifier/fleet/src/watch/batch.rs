//! Lets many pollers share one query, as when a watcher starts or takes over.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use crate::service::worker::Worker;
use crate::sync::lock;
use crate::transaction::View;

const LARGEST_BATCH: usize = 1000;

/// Reads a value for each of the given devices, and leaves out those that have none.
type Query<T> = fn(&View, &[i64]) -> Result<HashMap<i64, T>>;

type Request<T> = (i64, oneshot::Sender<Result<Option<T>>>);

pub struct Batch<T> {
    worker: Worker,
    query: Query<T>,
    waiting: Arc<Mutex<Vec<Request<T>>>>,
}

impl<T: Send + 'static> Batch<T> {
    pub fn new(worker: Worker, query: Query<T>) -> Self {
        Self { worker, query, waiting: Arc::default() }
    }

    pub async fn read(&self, device: i64) -> Result<Option<T>> {
        let (answer, result) = oneshot::channel();
        let waiting = self.waiting.clone();
        let query = self.query;
        lock(&waiting).push((device, answer));
        // Each request queues work, and whichever work runs first serves all waiting requests.
        self.worker.queue(move |fleet| {
            let requests: Vec<_> = {
                let mut all = lock(&waiting);
                let count = all.len().min(LARGEST_BATCH);
                all.drain(..count).collect()
            };
            if requests.is_empty() {
                return;
            }
            let devices = Vec::from_iter(requests.iter().map(|(device, _)| *device));
            let mut found = fleet.read(|view| query(view, &devices));
            // A stopped poller must not use up the answer that its successor is waiting for.
            for (device, answer) in requests.into_iter().filter(|(_, answer)| !answer.is_closed()) {
                let own = found.as_mut().map(|found| found.remove(&device));
                let _ = answer.send(own.map_err(|error| anyhow!("{error:#}")));
            }
        });
        result.await?
    }
}
