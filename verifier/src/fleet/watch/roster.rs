//! Keeps one poller running for each device that has a key.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::{AbortHandle, JoinSet};

use super::mailbox::{Enrolment, Mailbox, Mailboxes};
use super::poller::{self, PollerContext};
use super::settings::STORE_POLL_INTERVAL;
use crate::fleet::health::READING;
use crate::fleet::store::{Access, Select};
use crate::fleet::view::View;
use crate::fleet::worker::Worker;

/// New devices start this far apart on average, unless that would take over a period.
const SPACING: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Pollers {
    tasks: JoinSet<()>,
    by_device: HashMap<i64, (Arc<Mailbox>, AbortHandle)>,
}

/// Follows what commands change. It ends only if a poller panics.
pub async fn follow(
    worker: Worker,
    mailboxes: Arc<Mailboxes>,
    context: Arc<PollerContext>,
) -> Result<()> {
    let (mut pollers, mut known) = (Pollers::default(), None);
    loop {
        let read = worker.with(move |fleet| {
            fleet.access(Access::Read, |view| {
                let revision = Some(view.header.revision);
                Ok((revision, (revision != known).then(|| enrolments(view)).transpose()?))
            })
        });
        if let Some((revision, Some(enrolments))) = context.health.note(READING, read.await) {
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
        let new = enrolments.iter().filter(|device| !old.contains_key(&device.number)).count();
        let spread = (SPACING * new as u32).min(context.settings.period);
        for enrolment in enrolments {
            let number = enrolment.number;
            let generation = old.get(&number).map(|(mailbox, _)| mailbox.enrolment().generation);
            let kept = (generation == Some(enrolment.generation)).then(|| old.remove(&number));
            let poller = if let Some((mailbox, task)) = kept.flatten() {
                mailbox.set_enrolment(enrolment);
                (mailbox, task)
            } else {
                let (mailbox, delay) =
                    (Arc::new(Mailbox::new(enrolment)), spread.mul_f64(fastrand::f64()));
                (mailbox.clone(), self.tasks.spawn(poller::poll(context.clone(), mailbox, delay)))
            };
            self.by_device.insert(number, poller);
        }
        old.values().for_each(|(_, task)| task.abort());
    }
}
