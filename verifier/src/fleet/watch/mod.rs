//! The watcher, which attests every device, all day.
//!
//! Each device has a task of its own, so none waits for another. Their outcomes meet in the
//! recorder, which alone writes verdicts.

mod check_in;
mod delivery;
mod mailbox;
mod peers;
mod poller;
mod proxy;
mod recorder;
mod references;
mod retention;
mod roster;
mod settings;
mod sockets;
mod webhook;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

pub use settings::Settings;
pub use webhook::Webhook;

use super::handle::Fleet;
use super::health::Health;
use super::rules::Run;
use super::rules::outbox::Lane;
use super::store::Lease;
use super::web;
use super::worker::Worker;
use check_in::CheckInHandler;
use mailbox::Mailboxes;
use poller::PollerContext;
use recorder::{Inbox, Recorder};
use references::ReferenceCache;
use sockets::Sockets;

/// How long a stop waits for the last outcomes to be recorded.
const GRACE: Duration = Duration::from_secs(5);

/// A running watcher. Its tasks are on the Tokio runtime that started it.
pub struct Watcher {
    /// Where it serves the page, the API and the metrics.
    pub page_addresses: Vec<SocketAddr>,
    /// Where it takes check-ins.
    pub udp_addresses: Vec<SocketAddr>,
    tasks: JoinSet<Result<()>>,
    recorder: JoinHandle<()>,
    stop_recorder: oneshot::Sender<()>,
    _lease: Arc<dyn Lease>,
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
        let sockets = Arc::new(Sockets::bind(&settings.udp)?);
        let listeners = web::bind(&settings.listen, settings.tokens.borrow().guard_reading())?;
        let page_addresses = listeners.iter().map(|l| l.local_addr()).collect::<Result<_, _>>()?;
        let lease = Arc::<dyn Lease>::from(fleet.lease()?);

        let worker = || Worker::new(open()?);
        let (health, mailboxes) = (Arc::new(Health::new()?), Arc::new(Mailboxes::default()));
        let (inbox, writer) = (Arc::new(Inbox::default()), Worker::new(fleet)?);
        let recorder = Recorder {
            worker: writer.clone(),
            inbox: inbox.clone(),
            lease: lease.clone(),
            run: Run { id: lease.run(), debounce: settings.debounce },
            health: health.clone(),
        };

        let mut tasks = JoinSet::new();
        let (tokens, database) = (settings.tokens.clone(), settings.database.clone());
        let site = web::Site::new(worker()?, worker()?, health.clone(), tokens, &database);
        web::serve(listeners, site, &mut tasks);
        sockets.receive(CheckInHandler::new(mailboxes.clone())?, &mut tasks);
        tasks.spawn(retention::trim(worker()?, writer, settings.clone(), health.clone()));
        if let Some(webhook) = webhook.map(Arc::new) {
            for lane in [Lane::Findings, Lane::Others] {
                tasks.spawn(delivery::deliver(webhook.clone(), lane, worker()?, health.clone()));
            }
        }
        let (udp_addresses, (stop_recorder, stop)) = (sockets.addresses(), oneshot::channel());
        let recorder = tokio::spawn(recorder.run(settings.period, stop));
        let references = ReferenceCache::new(worker()?);
        let context = PollerContext { sockets, references, inbox, health, settings };
        tasks.spawn(roster::follow(worker()?, lease.run(), mailboxes, Arc::new(context)));
        Ok(Self { page_addresses, udp_addresses, tasks, recorder, stop_recorder, _lease: lease })
    }

    /// Goes on until `stop` is ready or a task fails, and then records the last outcomes.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = stop => {}
            Some(ended) = self.tasks.join_next() => ended??,
            ended = &mut self.recorder => return Ok(ended?),
        }
        self.tasks.shutdown().await;
        drop(self.stop_recorder);
        let recorded = tokio::time::timeout(GRACE, &mut self.recorder).await;
        Ok(recorded.context("the last outcomes could not be recorded")??)
    }
}
