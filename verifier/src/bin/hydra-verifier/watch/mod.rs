//! `watch`: attests every device, all day.
//!
//! Each device has a task of its own, so none waits for another. Their outcomes meet in the
//! recorder, which alone writes verdicts.

mod check_in;
mod health;
mod hub;
mod library;
mod options;
mod peers;
mod poller;
mod recorder;
mod roster;
mod webhook;

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use health::Health;
pub use options::Options;

use crate::store::{Shared, Store, Terms};
use crate::web;
use check_in::Doorman;
use hub::Hub;
use library::Library;
use poller::Common;
use roster::Roster;
use webhook::Webhook;

/// Outcomes that may wait for the recorder. When the disk holds it up, the pollers wait too.
const QUEUE: usize = 4096;

/// How long a stop waits for the last outcomes to be recorded.
const GRACE: Duration = Duration::from_secs(5);

/// How often the file is looked at, for what commands have changed and for alerts.
const GLANCE: Duration = Duration::from_millis(100);

pub fn run(db: &Path, options: Options) -> Result<()> {
    options.check()?;
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
    log.with_target(false).with_max_level(options.log).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(watch(db, options));
    // A name lookup or a delivery may still be waiting for an answer.
    runtime.shutdown_background();
    result
}

async fn watch(db: &Path, options: Options) -> Result<()> {
    let webhook = options.webhook.as_ref().zip(options.webhook_secret_file.as_ref());
    let webhook = webhook.map(|(url, secret)| Webhook::new(url, secret)).transpose()?;
    let token = options.token_file.as_deref().map(options::secret).transpose()?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);

    // Past a limit on file size, a write then fails as on a full disk, and does not kill.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);

    // A second watcher is told so, and not that its ports are taken.
    let mut store = Store::open(db)?;
    store.refuse_second_watcher()?;
    let (hub, page) =
        (Arc::new(Hub::bind(options.udp)?), web::bind(options.listen, token.is_some()).await?);
    let lease = store.lease(webhook.is_some())?;
    drop(store);

    let (health, roster) = (Arc::new(Health::new()?), Arc::new(Roster::default()));
    let (outcomes, queue) = mpsc::channel(QUEUE);
    let terms = Terms { run: lease.run, debounce: options.debounce };
    let mut recorder = tokio::spawn(recorder::record(
        Shared::open(db)?,
        queue,
        terms,
        options.period,
        health.clone(),
    ));

    // Nobody has to be listening.
    let _ = writeln!(
        std::io::stdout(),
        "Watching {}.\n  page      http://{}/\n  check-in  {}",
        db.display(),
        page.local_addr()?,
        hub.address()?
    );
    let mut tasks = JoinSet::new();
    tasks.spawn(web::serve(page, Shared::open(db)?, token, health.clone()));
    tasks.spawn(hub.clone().receive(Doorman::new(roster.clone())?));
    tasks.spawn(recorder::prune(Shared::open(db)?, options.keep, options.keep_events));
    if let Some(webhook) = webhook {
        tasks.spawn(webhook.deliver(Shared::open(db)?, health.clone()));
    }
    let stop_after = options.stop_after.unwrap_or(Duration::MAX);
    let common =
        Common { hub, library: Library::new(Shared::open(db)?), outcomes, health, options };
    tasks.spawn(roster.follow(Shared::open(db)?, Arc::new(common)));

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        () = tokio::time::sleep(stop_after) => {}
        Some(ended) = tasks.join_next() => ended??,
        ended = &mut recorder => return Ok(ended?),
    }
    tasks.shutdown().await;
    Ok(tokio::time::timeout(GRACE, recorder)
        .await
        .context("the last outcomes could not be recorded")??)
}

/// A panic in any task ends the watcher, so what it left half done is of no concern.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
