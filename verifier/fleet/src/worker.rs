//! A connection to the fleet for asynchronous code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::database::Database;
use super::handle::Fleet;

const PANICKED: &str = "work on the database has panicked";

type Job = Box<dyn FnOnce(&mut Fleet) + Send>;

/// Its users take turns, and none holds up the runtime.
///
/// It has one thread, and not a pool. The allocator keeps for each thread the most that it ever
/// used, and a look at a large fleet takes megabytes.
#[derive(Clone)]
pub struct Worker(mpsc::Sender<Job>);

impl Worker {
    /// The fleet is opened on the worker's own thread, and closed there.
    pub async fn open(database: &Database) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let (opened, result) = oneshot::channel();
        let database = database.on_primary();
        std::thread::Builder::new().spawn(move || {
            let mut fleet = match database.open() {
                Ok(fleet) => fleet,
                Err(error) => return drop(opened.send(Err(error))),
            };
            let _ = opened.send(Ok(()));
            for job in jobs {
                // The job's caller learns of a panic, and its transaction is rolled back.
                let _ = catch_unwind(AssertUnwindSafe(|| job(&mut fleet)));
            }
        })?;
        result.await.ok().context(PANICKED)?.map(|()| Self(sender))
    }

    /// Has it done in its turn, and does not wait for that.
    pub fn queue(&self, work: impl FnOnce(&mut Fleet) + Send + 'static) {
        let _ = self.0.send(Box::new(work));
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Fleet) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, result) = oneshot::channel();
        self.queue(move |fleet| {
            // A browser that has gone away costs nothing more.
            if !answer.is_closed() {
                let _ = answer.send(work(fleet));
            }
        });
        result.await.ok().context(PANICKED)?
    }
}
