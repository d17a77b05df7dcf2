//! The watcher, which attests its share of the devices, all day.
//!
//! The roster says which devices those are, and the schedule when each is due. The outcomes of
//! their attempts meet in the recorder, which alone writes verdicts. The dispatcher resets, heals,
//! erases and updates them meanwhile.

mod batch;
mod check_in;
mod delivery;
mod dispatcher;
pub(super) mod job;
mod mailbox;
mod peers;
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

pub use settings::Settings;
pub use webhook::Webhook;

use super::clock;
use super::database::Database;
use super::handle::Fleet;
use super::health::{Health, LEASE};
use super::model::WatcherInfo;
use super::rules::outbox::Lane;
use super::store::Lease;
use super::web;
use super::worker::Worker;
use check_in::CheckInHandler;
use dispatcher::Dispatcher;
use mailbox::Mailboxes;
use poller::PollerContext;
use quick_pass::QuickPasses;
use recorder::{Inbox, Recorder};
use references::ReferenceCache;
use schedule::Schedule;
use secret_delivery::SecretDelivery;
use settings::STORE_POLL_INTERVAL;
use sockets::Sockets;

/// How long a stop waits for the last outcomes to be recorded.
const GRACE: Duration = Duration::from_secs(5);

/// A running watcher. Its tasks are on the Tokio runtime that started it.
pub struct Watcher {
    /// The URLs at which it serves the page, the API and the metrics.
    pub pages: Vec<String>,
    /// Where it takes check-ins.
    pub udp_addresses: Vec<SocketAddr>,
    tasks: JoinSet<Result<()>>,
    recorder: JoinHandle<()>,
    stop_recorder: oneshot::Sender<()>,
    _lease: Arc<dyn Lease>,
}

impl Watcher {
    /// Starts watching. Each task that needs the store gets a connection of its own.
    pub async fn start(
        database: &Database,
        settings: Settings,
        webhook: Option<Webhook>,
    ) -> Result<Self> {
        let worker = || Worker::open(database);
        // A second watcher is told so, and not that its ports are taken.
        let writer = worker().await?;
        writer.with(Fleet::check_room_for_watcher).await?;
        let health = Arc::new(Health::new()?);
        let sockets = Arc::new(Sockets::bind(&settings.udp)?);
        let protection = web::Protection {
            has_token: settings.tokens.borrow().guard_reading(),
            has_tls: settings.tls.is_some() || settings.is_behind_proxy,
        };
        let listeners = web::bind(&settings.listen, protection)?;
        let tls =
            settings.tls.clone().map(|files| web::Tls::load(files, health.clone())).transpose()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let addresses = listeners.iter().map(|listener| listener.local_addr());
        let pages: Vec<_> =
            addresses.map(|a| Ok(format!("{scheme}://{}/", a?))).collect::<Result<_>>()?;

        // All that can be slow comes before the lease, which must be renewed from then on.
        let tokens = settings.tokens.clone();
        let arguments = database.arguments()?;
        let site =
            web::Site::new(worker().await?, worker().await?, health.clone(), tokens, &arguments);
        let trimmer = worker().await?;
        let follower = worker().await?;
        let references = worker().await?;
        let dispatcher = worker().await?;
        let secret_delivery = SecretDelivery::new(dispatcher.clone());
        let webhook = webhook.map(Arc::new);
        let mut lanes = Vec::new();
        if let Some(webhook) = &webhook {
            for lane in [Lane::Findings, Lane::Others] {
                lanes.push((webhook.clone(), lane, worker().await?));
            }
        }
        let info = introduce(&pages, &settings, webhook.as_deref());
        let time = settings.lease;
        let lease =
            Arc::<dyn Lease>::from(writer.with(move |fleet| fleet.lease(&info, time)).await?);

        let mut tasks = JoinSet::new();
        let run = lease.run();
        let inbox = Arc::new(Inbox::default());
        let mailboxes = Arc::new(Mailboxes::default());
        tasks.spawn(renew(lease.clone(), health.clone()));
        web::serve(listeners, tls, site, &mut tasks);
        let schedule = Arc::new(Schedule::default());
        let check_ins = CheckInHandler::new(mailboxes.clone(), schedule.clone())?;
        sockets
            .receive(Arc::new(move |datagram, from| check_ins.receive(datagram, from)), &mut tasks);
        let passes = QuickPasses::new(trimmer.clone(), settings.mac, health.quick_passes.clone());
        tasks.spawn(retention::trim(
            trimmer,
            writer.clone(),
            run,
            settings.clone(),
            health.clone(),
        ));
        for (webhook, lane, worker) in lanes {
            tasks.spawn(delivery::deliver(
                webhook,
                lane,
                run,
                settings.period,
                worker,
                health.clone(),
            ));
        }
        let recorder = Recorder {
            worker: writer,
            inbox: inbox.clone(),
            lease: lease.clone(),
            debounce: settings.debounce,
            health: health.clone(),
        };
        let udp_addresses = sockets.addresses();
        let (stop_recorder, stop) = oneshot::channel();
        let recorder = tokio::spawn(recorder.run(settings.period, stop));
        let references = ReferenceCache::new(references);
        let roster_looked = watch::Sender::new(Instant::now());
        let context = PollerContext {
            sockets,
            references,
            passes,
            secret_delivery,
            inbox,
            health,
            settings,
            roster_looked,
        };
        let context = Arc::new(context);
        tasks.spawn(schedule.clone().run(context.clone()));
        tasks.spawn(
            Dispatcher::new(dispatcher, mailboxes.clone(), schedule.clone(), context.clone()).run(),
        );
        tasks.spawn(roster::follow(follower, run, mailboxes, schedule, context));
        Ok(Self { pages, udp_addresses, tasks, recorder, stop_recorder, _lease: lease })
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

fn introduce(pages: &[String], settings: &Settings, webhook: Option<&Webhook>) -> WatcherInfo {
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

/// It runs beside the pollers, so the lease lapses if they hang.
async fn renew(lease: Arc<dyn Lease>, health: Arc<Health>) -> Result<()> {
    loop {
        lease.renew();
        health.note(LEASE, lease.problem().map(Error::msg).map_or(Ok(()), Err));
        tokio::time::sleep(STORE_POLL_INTERVAL).await;
    }
}
