//! The watcher, which attests every device, all day.
//!
//! Each device has a task of its own, so none waits for another. Their outcomes meet in the
//! recorder, which alone writes verdicts.

mod check_in;
mod mailbox;
mod peers;
mod poller;
mod recorder;
mod references;
mod roster;
mod settings;
mod sockets;
mod webhook;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};

pub use settings::{Settings, read_secret};
pub use webhook::Webhook;

use super::handle::Fleet;
use super::health::Health;
use super::rules::Run;
use super::store::Lease;
use super::web;
use super::worker::Worker;
use check_in::CheckInHandler;
use mailbox::Mailboxes;
use poller::PollerContext;
use references::ReferenceCache;
use sockets::Sockets;

/// How long a stop waits for the last outcomes to be recorded.
const GRACE: Duration = Duration::from_secs(5);

/// A running watcher. Its tasks are on the Tokio runtime that started it.
pub struct Watcher {
    /// Where it serves the page, the API and the metrics.
    pub page_address: SocketAddr,
    /// Where it takes check-ins.
    pub udp_address: SocketAddr,
    tasks: JoinSet<Result<()>>,
    recorder: JoinHandle<()>,
    _lease: Lease,
}

impl Watcher {
    /// Starts watching. Each task that needs the store gets a connection of its own from `open`.
    pub async fn start(
        open: impl Fn() -> Result<Fleet>,
        settings: Settings,
        webhook: Option<Webhook>,
    ) -> Result<Self> {
        // A second watcher is told so, and not that its ports are taken.
        let mut fleet = open()?;
        fleet.refuse_second_watcher()?;
        let sockets = Arc::new(Sockets::bind(settings.udp)?);
        let page = web::bind(settings.listen, settings.token.is_some()).await?;
        let (page_address, udp_address) = (page.local_addr()?, sockets.address()?);
        let lease = fleet.lease(webhook.is_some())?;

        let worker = || Worker::new(open()?);
        let (health, mailboxes) = (Arc::new(Health::new()?), Arc::new(Mailboxes::default()));
        let (outcomes, queue) = mpsc::channel(recorder::QUEUE);
        let run = Run { id: lease.run, debounce: settings.debounce };
        let recorder =
            recorder::record(Worker::new(fleet)?, queue, run, settings.period, health.clone());

        let mut tasks = JoinSet::new();
        tasks.spawn(web::serve(page, worker()?, settings.token.clone(), health.clone()));
        tasks.spawn(sockets.clone().receive(CheckInHandler::new(mailboxes.clone())?));
        tasks.spawn(recorder::prune(worker()?, settings.keep, settings.keep_events));
        if let Some(webhook) = webhook {
            tasks.spawn(webhook.deliver(worker()?, health.clone()));
        }
        let references = ReferenceCache::new(worker()?);
        let context = PollerContext { sockets, references, outcomes, health, settings };
        tasks.spawn(roster::follow(worker()?, mailboxes, Arc::new(context)));
        Ok(Self {
            page_address,
            udp_address,
            tasks,
            recorder: tokio::spawn(recorder),
            _lease: lease,
        })
    }

    /// Goes on until `stop` is ready or a task fails, and then records the last outcomes.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = stop => {}
            Some(ended) = self.tasks.join_next() => ended??,
            ended = &mut self.recorder => return Ok(ended?),
        }
        self.tasks.shutdown().await;
        let recorded = tokio::time::timeout(GRACE, &mut self.recorder).await;
        Ok(recorded.context("the last outcomes could not be recorded")??)
    }
}
