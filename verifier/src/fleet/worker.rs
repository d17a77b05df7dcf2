//! A connection to the fleet for asynchronous code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::handle::Fleet;

type Job = Box<dyn FnOnce(&mut Fleet) + Send>;

/// Its users take turns, and none holds up the runtime.
///
/// It has one thread, and not a pool. The allocator keeps for each thread the most that it ever
/// used, and a look at a large fleet takes megabytes.
#[derive(Clone)]
pub struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub fn new(mut fleet: Fleet) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::Builder::new().spawn(move || {
            for job in jobs {
                // The job's caller learns of a panic, and its transaction is rolled back.
                let _ = catch_unwind(AssertUnwindSafe(|| job(&mut fleet)));
            }
        })?;
        Ok(Self(sender))
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Fleet) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move |fleet| {
            // A browser that has gone away costs nothing more.
            if !answer.is_closed() {
                let _ = answer.send(work(fleet));
            }
        }));
        result.await.ok().context("work on the database has panicked")?
    }
}
