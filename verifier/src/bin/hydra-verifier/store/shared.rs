//! A connection for asynchronous code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::Store;

type Job = Box<dyn FnOnce(&mut Store) + Send>;

/// Its users take turns, and none holds up the runtime.
///
/// It has one thread, and not a pool. The allocator keeps for each thread the most that it ever
/// used, and a look at a large fleet takes megabytes.
#[derive(Clone)]
pub struct Shared(mpsc::Sender<Job>);

impl Shared {
    pub fn open(path: &Path) -> Result<Self> {
        let (mut store, (sender, jobs)) = (Store::open(path)?, mpsc::channel::<Job>());
        std::thread::Builder::new().spawn(move || {
            for job in jobs {
                // The job's caller learns of a panic, and its transaction is rolled back.
                let _ = catch_unwind(AssertUnwindSafe(|| job(&mut store)));
            }
        })?;
        Ok(Self(sender))
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move |store| {
            // A browser that has gone away costs nothing more.
            if !answer.is_closed() {
                let _ = answer.send(work(store));
            }
        }));
        result.await.ok().context("work on the database has panicked")?
    }
}
