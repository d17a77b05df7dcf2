//! A connection to the fleet for asynchronous code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use crate::database::Database;
use crate::transaction::Fleet;

const PANICKED: &str = "work on the database has panicked";

type Request = Box<dyn FnOnce(&mut Fleet) + Send>;

/// Runs database work on a thread of its own, one request at a time, so that none blocks Tokio.
///
/// A pool of threads would cost too much memory. The allocator keeps for each thread the most that
/// it ever used, and one survey of a large fleet takes megabytes.
#[derive(Clone)]
pub struct Worker(mpsc::Sender<Request>);

impl Worker {
    /// Starts the thread, and opens the fleet on it.
    pub async fn open(database: &Database) -> Result<Self> {
        let (sender, requests) = mpsc::channel::<Request>();
        let (opened, result) = oneshot::channel();
        let database = database.on_primary();
        std::thread::Builder::new().spawn(move || {
            let mut fleet = match database.open() {
                Ok(fleet) => fleet,
                Err(error) => return drop(opened.send(Err(error))),
            };
            let _ = opened.send(Ok(()));
            for request in requests {
                // After a panic the transaction is rolled back, and the caller gets an error.
                let _ = catch_unwind(AssertUnwindSafe(|| request(&mut fleet)));
            }
        })?;
        result.await.ok().context(PANICKED)?.map(|()| Self(sender))
    }

    /// Queues `work`, and returns without waiting for it.
    pub fn queue(&self, work: impl FnOnce(&mut Fleet) + Send + 'static) {
        let _ = self.0.send(Box::new(work));
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Fleet) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, result) = oneshot::channel();
        self.queue(move |fleet| {
            // Skip the work if its caller has gone, as when a browser closes its connection.
            if !answer.is_closed() {
                let _ = answer.send(work(fleet));
            }
        });
        result.await.ok().context(PANICKED)?
    }
}
