//! Lets many pollers share one query, as when a watcher starts or takes over.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use crate::sync::lock;
use crate::view::View;
use crate::worker::Worker;

const LARGEST: usize = 1000;

/// Reads something for each of these devices. One that it leaves out has none.
type Query<T> = fn(&View, &[i64]) -> Result<HashMap<i64, T>>;

type Asker<T> = (i64, oneshot::Sender<Result<Option<T>>>);

pub struct Batch<T> {
    worker: Worker,
    query: Query<T>,
    waiting: Arc<Mutex<Vec<Asker<T>>>>,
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
        // Each asker adds a turn, and whichever turn comes first serves all who are waiting.
        self.worker.queue(move |fleet| {
            let askers: Vec<_> = {
                let mut all = lock(&waiting);
                let count = all.len().min(LARGEST);
                all.drain(..count).collect()
            };
            if askers.is_empty() {
                return;
            }
            let devices = Vec::from_iter(askers.iter().map(|(device, _)| *device));
            let mut found = fleet.read(|view| query(view, &devices));
            // A poller that was stopped must not take the answer of the one that followed it.
            for (device, answer) in askers.into_iter().filter(|(_, answer)| !answer.is_closed()) {
                let own = found.as_mut().map(|found| found.remove(&device));
                let _ = answer.send(own.map_err(|error| anyhow!("{error:#}")));
            }
        });
        result.await?
    }
}
