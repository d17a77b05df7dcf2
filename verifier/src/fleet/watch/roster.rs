//! Keeps one poller running for each device that has a key, and is this watcher's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::mailbox::{Enrolment, Mailbox, Mailboxes, Reach};
use super::poller::{self, PollerContext};
use super::settings::STORE_POLL_INTERVAL;
use crate::fleet::health::{KEYS, READING};
use crate::fleet::model::{DeviceState, Moment};
use crate::fleet::store::{Mark, StoreError};
use crate::fleet::view::View;
use crate::fleet::worker::Worker;

/// Devices that are new, or are rechecked together, start this far apart on average.
const SPACING: Duration = Duration::from_millis(1);

/// The longest share of a period that those starts are spread over.
const LONGEST_SPREAD: f64 = 0.8;

struct Roster {
    run: i64,
    context: Arc<PollerContext>,
    mailboxes: Arc<Mailboxes>,
    devices: BTreeMap<i64, Device>,
    tasks: JoinSet<()>,
    /// What it has taken in so far.
    seen: Option<Position>,
    /// Each watcher's run, and when it joined.
    watchers: Vec<(i64, i64)>,
}

struct Device {
    mailbox: Arc<Mailbox>,
    claimed_by: Option<i64>,
    poller: Option<AbortHandle>,
}

#[derive(Clone, Copy)]
struct Position {
    mark: Mark,
    revision: i64,
}

/// What has changed in the store.
struct News {
    moment: Moment,
    /// Unless some keys could not be read, which are then tried again.
    position: Result<Position>,
    /// All devices, if any could have been removed.
    numbers: Option<Vec<i64>>,
    /// Each with who has claimed it. One without an enrolment cannot be attested.
    devices: Vec<(i64, Option<i64>, Option<Enrolment>)>,
}

/// Follows the commands and the other watchers. It ends only if a poller panics, or the database is replaced.
pub async fn follow(
    worker: Worker,
    run: i64,
    mailboxes: Arc<Mailboxes>,
    context: Arc<PollerContext>,
) -> Result<()> {
    let (devices, tasks, seen, watchers) = Default::default();
    let mut roster = Roster { run, context, mailboxes, devices, tasks, seen, watchers };
    loop {
        let (start, seen, mailboxes) = (Instant::now(), roster.seen, roster.mailboxes.clone());
        let mut claims = Vec::from_iter(mailboxes.take_check_ins());
        claims.retain(|number| roster.devices.get(number).is_some_and(|d| d.poller.is_none()));
        let read = worker.with(move |fleet| {
            if !claims.is_empty() {
                // If this fails, the device checks in again. The recorder reports the cause.
                let _ = fleet.claim(&claims, run);
            }
            let is_shared = fleet.is_shared();
            fleet.read(|view| {
                let replaced = "the database was replaced while in use; see `restore`";
                let is_listed = is_shared || view.moment.watcher(run).is_some();
                ensure!(is_listed, StoreError::Replaced(replaced.into()));
                news(view, seen, &mailboxes)
            })
        });
        match read.await {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Replaced(_))) => {
                return Err(error);
            }
            read => {
                roster.context.health.note(READING, read).into_iter().for_each(|n| roster.take(n))
            }
        }
        roster.context.roster_looked.send_replace(start);
        while let Some(ended) = roster.tasks.try_join_next() {
            ended.or_else(|error| if error.is_panic() { Err(error) } else { Ok(()) })?;
        }
        tokio::time::sleep(STORE_POLL_INTERVAL).await;
    }
}

fn news(view: &View, seen: Option<Position>, mailboxes: &Mailboxes) -> Result<News> {
    let now = Position { mark: view.store.mark, revision: view.store.header.revision };
    let version = |position: Position| (position.mark.connection, position.revision);
    let may_lack_some = seen.is_some_and(|seen| version(seen) != version(now));
    let numbers = may_lack_some.then(|| view.store.device_numbers()).transpose()?;
    let (mut position, mut devices) = (Ok(now), Vec::new());
    view.store.for_devices(&view.store.changed_devices(seen.map(|seen| seen.mark))?, |batch| {
        // A key that is known is not read again, so a watcher goes on though its key file is out of date.
        let known = |device: &DeviceState| {
            let old = mailboxes.by_number(device.number)?.enrolment();
            (old.generation == device.generation && old.id == device.id).then_some(old.key)
        };
        let unknown = batch.iter().filter(|device| !device.revoked && known(device).is_none());
        let unknown = Vec::from_iter(unknown.map(|device| device.number));
        let mut keys = match unknown.is_empty() {
            true => Default::default(),
            false => {
                view.store.keys(&unknown).map_err(|error| position = Err(error)).unwrap_or_default()
            }
        };
        for device in batch {
            let read = keys.remove(&device.number);
            let read =
                read.and_then(|key| key.inspect_err(|error| tracing::error!("{error}")).ok());
            let key = read.or_else(|| known(&device)).filter(|_| !device.revoked);
            devices.push((
                device.number,
                device.claimed_by,
                key.map(|key| Enrolment::new(device, key)),
            ));
        }
        Ok(())
    })?;
    Ok(News { moment: view.moment.clone(), position, numbers, devices })
}

impl Roster {
    fn take(&mut self, News { moment, position, numbers, devices }: News) {
        self.seen = self.context.health.note(KEYS, position).or(self.seen);
        if let Some(numbers) = numbers {
            let gone = self.devices.keys().filter(|number| numbers.binary_search(number).is_err());
            Vec::from_iter(gone.copied()).into_iter().for_each(|number| self.remove(number));
        }
        let is_due = |new: &&Enrolment| {
            self.devices
                .get(&new.number)
                .is_some_and(|old| new.is_due_after(&old.mailbox.enrolment()))
        };
        let spread =
            self.spread(devices.iter().filter_map(|(.., e)| e.as_ref()).filter(is_due).count());
        let mut changed = Vec::new();
        for (number, claimed_by, enrolment) in devices {
            self.put(number, claimed_by, enrolment, spread);
            changed.push(number);
        }

        let watchers = Vec::from_iter(moment.watchers.iter().map(|w| (w.run, w.joined_ms)));
        if watchers != self.watchers {
            // If it has joined anew, others had its devices meanwhile, and its pollers know too little.
            if !watchers.iter().any(|now| now.0 == self.run && self.watchers.contains(now)) {
                self.devices.values_mut().for_each(Device::stop);
            }
            (self.watchers, changed) = (watchers, self.devices.keys().copied().collect());
        }
        self.share_out(changed, &moment);
    }

    fn spread(&self, devices: usize) -> Duration {
        (SPACING * devices as u32).min(self.context.settings.period.mul_f64(LONGEST_SPREAD))
    }

    /// A mailbox, and any poller, is kept for as long as its device has the same key.
    fn put(
        &mut self,
        number: i64,
        claimed_by: Option<i64>,
        new: Option<Enrolment>,
        spread: Duration,
    ) {
        let Some(new) = new else { return self.remove(number) };
        match self.devices.get_mut(&number) {
            Some(old) if old.mailbox.enrolment().generation == new.generation => {
                old.mailbox.set_enrolment(new, spread.mul_f64(fastrand::f64()));
                old.claimed_by = claimed_by;
            }
            _ => {
                self.remove(number);
                let mailbox = Arc::new(Mailbox::new(new));
                self.mailboxes.insert(&mailbox);
                self.devices.insert(number, Device { mailbox, claimed_by, poller: None });
            }
        }
    }

    fn remove(&mut self, number: i64) {
        if let Some(mut device) = self.devices.remove(&number) {
            device.stop();
            self.mailboxes.remove(&device.mailbox);
        }
    }

    /// Starts or stops the pollers of these devices, by whose each is.
    fn share_out(&mut self, mut numbers: Vec<i64>, moment: &Moment) {
        numbers.retain(|number| {
            let Some(device) = self.devices.get_mut(number) else { return false };
            let is_own = moment.is_owner(self.run, *number, device.claimed_by);
            if !is_own {
                device.stop();
            }
            is_own && device.poller.is_none()
        });
        let spread = self.spread(numbers.len());
        for number in numbers {
            self.devices.entry(number).and_modify(|device| {
                let delay = spread.mul_f64(fastrand::f64());
                let poller = poller::poll(self.context.clone(), device.mailbox.clone(), delay);
                device.poller = Some(self.tasks.spawn(poller));
            });
        }
    }
}

impl Device {
    fn stop(&mut self) {
        if let Some(poller) = self.poller.take() {
            poller.abort();
            self.mailbox.set_reach(Reach::Nowhere);
        }
    }
}
