//! Keeps one poller running for each device that has a key.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::{AbortHandle, JoinSet};

use super::mailbox::{Enrolment, Mailbox, Mailboxes};
use super::poller::{self, PollerContext};
use super::settings::STORE_POLL_INTERVAL;
use crate::fleet::health::READING;
use crate::fleet::store::{Select, StoreError};
use crate::fleet::view::View;
use crate::fleet::worker::Worker;

/// Devices that are new, or are rechecked together, start this far apart on average, unless that would take over a period.
const SPACING: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Pollers {
    tasks: JoinSet<()>,
    by_device: HashMap<i64, (Arc<Mailbox>, AbortHandle)>,
}

/// Follows what commands change. It ends only if a poller panics, or the store is no longer this run's.
pub async fn follow(
    worker: Worker,
    run: i64,
    mailboxes: Arc<Mailboxes>,
    context: Arc<PollerContext>,
) -> Result<()> {
    let (mut pollers, mut known) = (Pollers::default(), None);
    loop {
        let read = worker.with(move |fleet| {
            fleet.read(|view| {
                let replaced = "the database was replaced while in use; see `restore`";
                ensure!(view.header.run == Some(run), StoreError::Replaced(replaced.into()));
                let revision = Some(view.header.revision);
                Ok((revision, (revision != known).then(|| enrolments(view)).transpose()?))
            })
        });
        let read = match read.await {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Replaced(_))) => {
                return Err(error);
            }
            read => context.health.note(READING, read),
        };
        if let Some((revision, Some(enrolments))) = read {
            known = revision;
            pollers.replace(enrolments, &context);
            mailboxes.replace(pollers.by_device.values().map(|(mailbox, _)| mailbox));
        }
        while let Some(ended) = pollers.tasks.try_join_next() {
            ended.or_else(|error| if error.is_panic() { Err(error) } else { Ok(()) })?;
        }
        tokio::time::sleep(STORE_POLL_INTERVAL).await;
    }
}

fn enrolments(view: &View) -> Result<Vec<Enrolment>> {
    let mut keys: HashMap<_, _> = view.store.keys(Select::All)?.into_iter().collect();
    let devices = view.store.devices(Select::All)?.into_iter();
    Ok(devices.filter_map(|d| keys.remove(&d.number).map(|key| Enrolment::new(d, key))).collect())
}

impl Pollers {
    /// A poller is kept for as long as its device has the same key.
    fn replace(&mut self, enrolments: Vec<Enrolment>, context: &Arc<PollerContext>) {
        let mut old = std::mem::take(&mut self.by_device);
        let is_due = |new: &&Enrolment| {
            old.get(&new.number).is_none_or(|(mailbox, _)| new.is_due_after(&mailbox.enrolment()))
        };
        let due = enrolments.iter().filter(is_due).count();
        let spread = (SPACING * due as u32).min(context.settings.period);
        for enrolment in enrolments {
            let (number, delay) = (enrolment.number, spread.mul_f64(fastrand::f64()));
            let generation = old.get(&number).map(|(mailbox, _)| mailbox.enrolment().generation);
            let kept = (generation == Some(enrolment.generation)).then(|| old.remove(&number));
            let poller = if let Some((mailbox, task)) = kept.flatten() {
                mailbox.set_enrolment(enrolment, delay);
                (mailbox, task)
            } else {
                let mailbox = Arc::new(Mailbox::new(enrolment));
                (mailbox.clone(), self.tasks.spawn(poller::poll(context.clone(), mailbox, delay)))
            };
            self.by_device.insert(number, poller);
        }
        old.values().for_each(|(_, task)| task.abort());
    }
}
