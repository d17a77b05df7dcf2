//! The watcher: the service that attests its share of the fleet's devices, all day.
//!
//! The `roster` finds out which devices those are, and the `schedule` starts an attempt at each
//! when one is due. A device's `planner` decides what the attempt does, its `poller` does that, and
//! the `recorder` stores the outcome. Meanwhile the `dispatcher` resets, heals, erases and updates
//! devices, and `alert_delivery` posts the alerts.

mod alert_delivery;
mod alert_planner;
mod batch;
mod check_in;
mod dispatcher;
pub(super) mod examination;
pub(super) mod job;
mod mailbox;
mod patches;
mod peers;
mod planner;
mod poller;
mod proxy;
mod quick_pass;
mod recorder;
mod references;
mod retention;
mod roster;
mod schedule;
mod secret_delivery;
mod settings;
mod sockets;
mod webhook;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

pub use settings::{Settings, Timing};
pub use webhook::Webhook;

use crate::clock;
use crate::database::Database;
use crate::model::WatcherInfo;
use crate::rules::outbox::Lane;
use crate::service::health::{Health, LEASE};
use crate::service::worker::Worker;
use crate::store::Lease;
use crate::transaction::Fleet;
use crate::web;
use check_in::CheckInHandler;
use mailbox::Mailboxes;
use quick_pass::QuickPasses;
use recorder::{Inbox, Recorder};
use references::ReferenceCache;
use schedule::Schedule;
use secret_delivery::SecretDelivery;
use settings::STORE_POLL_INTERVAL;
use sockets::Sockets;

/// How long a stop waits for the last outcomes to be recorded.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A running watcher, whose tasks are on the Tokio runtime that started it.
pub struct Watcher {
    /// The URLs of the page, the API and the metrics.
    pub pages: Vec<String>,
    /// The addresses at which devices check in.
    pub udp_addresses: Vec<SocketAddr>,
    tasks: JoinSet<Result<()>>,
    recorder: JoinHandle<()>,
    stop_recorder: oneshot::Sender<()>,
    _lease: Arc<dyn Lease>,
}

struct Shared {
    settings: Settings,
    /// The number of this run of the watcher, which comes from its lease.
    run: i64,
    health: Arc<Health>,
    sockets: Sockets,
    schedule: Schedule,
    mailboxes: Mailboxes,
    references: ReferenceCache,
    quick_passes: QuickPasses,
    secrets: SecretDelivery,
    inbox: Inbox,
    /// When the roster began the latest read of the store that it has acted on.
    roster_read_at: watch::Sender<Instant>,
}

impl Watcher {
    /// Starts watching. Each task that needs the store gets a connection of its own.
    pub async fn start(
        database: &Database,
        settings: Settings,
        webhook: Option<Webhook>,
    ) -> Result<Self> {
        let worker = || Worker::open(database);
        // This check comes first, so that a second watcher is not told that its ports are taken.
        let writer = worker().await?;
        writer.with(Fleet::check_room_for_watcher).await?;
        let health = Arc::new(Health::new()?);
        let sockets = Sockets::bind(&settings.udp)?;
        let protection = web::Protection {
            has_token: settings.tokens.borrow().is_needed_to_read(),
            has_tls: settings.tls.is_some() || settings.is_behind_proxy,
        };
        let listeners = web::bind(&settings.listen, protection)?;
        let tls =
            settings.tls.clone().map(|files| web::Tls::load(files, health.clone())).transpose()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let addresses = listeners.iter().map(|listener| listener.local_addr());
        let pages: Vec<_> =
            addresses.map(|a| Ok(format!("{scheme}://{}/", a?))).collect::<Result<_>>()?;

        // Slow steps come before the lease is taken, because the lease must then be renewed.
        let tokens = settings.tokens.clone();
        let arguments = database.arguments()?;
        let site =
            web::Site::new(worker().await?, worker().await?, health.clone(), tokens, &arguments);
        let trimmer = worker().await?;
        let follower = worker().await?;
        let references = worker().await?;
        let dispatcher = worker().await?;
        let webhook = webhook.map(Arc::new);
        let mut lanes = Vec::new();
        if let Some(webhook) = &webhook {
            for lane in [Lane::Findings, Lane::Others] {
                lanes.push((webhook.clone(), lane, worker().await?));
            }
        }
        let info = watcher_info(&pages, &settings, webhook.as_deref());
        let time = settings.lease;
        let lease =
            Arc::<dyn Lease>::from(writer.with(move |fleet| fleet.lease(&info, time)).await?);

        let udp_addresses = sockets.addresses();
        let quick_passes =
            QuickPasses::new(trimmer.clone(), settings.mac, health.quick_passes.clone());
        let shared = Arc::new(Shared {
            settings,
            run: lease.run(),
            health: health.clone(),
            sockets,
            schedule: Schedule::default(),
            mailboxes: Mailboxes::default(),
            references: ReferenceCache::new(references),
            quick_passes,
            secrets: SecretDelivery::new(dispatcher.clone()),
            inbox: Inbox::default(),
            roster_read_at: watch::Sender::new(Instant::now()),
        });

        let mut tasks = JoinSet::new();
        tasks.spawn(renew(lease.clone(), health));
        web::serve(listeners, tls, site, &mut tasks);
        sockets::receive(&shared, CheckInHandler::new(shared.clone())?, &mut tasks);
        tasks.spawn(retention::trim(trimmer, writer.clone(), shared.clone()));
        for (webhook, lane, worker) in lanes {
            tasks.spawn(alert_delivery::deliver(webhook, lane, worker, shared.clone()));
        }
        let recorder = Recorder { worker: writer, lease: lease.clone(), shared: shared.clone() };
        let (stop_recorder, stop) = oneshot::channel();
        let recorder = tokio::spawn(recorder.run(stop));
        tasks.spawn(schedule::run(shared.clone()));
        tasks.spawn(dispatcher::run(dispatcher, shared.clone()));
        tasks.spawn(roster::follow(follower, shared));
        Ok(Self { pages, udp_addresses, tasks, recorder, stop_recorder, _lease: lease })
    }

    /// Runs until `stop` is ready or a task fails. After `stop`, the last outcomes are recorded.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = stop => {}
            Some(ended) = self.tasks.join_next() => ended??,
            ended = &mut self.recorder => return Ok(ended?),
        }
        self.tasks.shutdown().await;
        drop(self.stop_recorder);
        let recorded = tokio::time::timeout(STOP_TIMEOUT, &mut self.recorder).await;
        Ok(recorded.context("the last outcomes could not be recorded")??)
    }
}

fn watcher_info(pages: &[String], settings: &Settings, webhook: Option<&Webhook>) -> WatcherInfo {
    let opt_outs = [
        settings.is_behind_proxy.then_some("--behind-proxy"),
        webhook.is_some_and(Webhook::is_in_the_clear).then_some("--webhook-without-tls"),
    ];
    WatcherInfo {
        host: rustix::system::uname().nodename().to_string_lossy().into(),
        process: std::process::id(),
        page: pages.first().cloned().unwrap_or_default(),
        since: clock::now().calendar,
        has_webhook: webhook.is_some(),
        without_tls: opt_outs.into_iter().flatten().map(String::from).collect(),
    }
}

/// Renews the lease. This task shares the pollers' thread, so the lease lapses if they hang.
async fn renew(lease: Arc<dyn Lease>, health: Arc<Health>) -> Result<()> {
    loop {
        lease.renew();
        health.note(LEASE, lease.problem().map(Error::msg).map_or(Ok(()), Err));
        tokio::time::sleep(STORE_POLL_INTERVAL).await;
    }
}
