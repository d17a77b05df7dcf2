//! Keeps on the schedule each device that has a key, and is this watcher's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::mailbox::{Enrolment, Mailbox, Mailboxes};
use super::poller::PollerContext;
use super::schedule::Schedule;
use super::settings::STORE_POLL_INTERVAL;
use crate::health::{KEYS, READING};
use crate::model::{DeviceState, Moment};
use crate::store::{Mark, StoreError};
use crate::view::View;
use crate::worker::Worker;

/// Devices that are new, or are rechecked together, start this far apart on average.
const SPACING: Duration = Duration::from_millis(1);

/// The longest share of a period that those starts are spread over.
const LONGEST_SPREAD: f64 = 0.8;

struct Roster {
    run: i64,
    context: Arc<PollerContext>,
    mailboxes: Arc<Mailboxes>,
    devices: BTreeMap<i64, Device>,
    schedule: Arc<Schedule>,
    /// What it has taken in so far.
    seen: Option<Position>,
    /// Each watcher's run, and when it joined.
    watchers: Vec<(i64, i64)>,
}

struct Device {
    mailbox: Arc<Mailbox>,
    claimed_by: Option<i64>,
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
    devices: Vec<(i64, Option<i64>, Option<Arc<Enrolment>>)>,
}

/// Follows the commands and the other watchers. It ends only if the database is replaced.
pub async fn follow(
    worker: Worker,
    run: i64,
    mailboxes: Arc<Mailboxes>,
    schedule: Arc<Schedule>,
    context: Arc<PollerContext>,
) -> Result<()> {
    let (devices, seen, watchers) = Default::default();
    let mut roster = Roster { run, context, mailboxes, devices, schedule, seen, watchers };
    loop {
        let start = Instant::now();
        let seen = roster.seen;
        let mailboxes = roster.mailboxes.clone();
        let mut claims = Vec::from_iter(mailboxes.take_check_ins());
        claims
            .retain(|number| roster.devices.contains_key(number) && !roster.schedule.has(*number));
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
        tokio::time::sleep(STORE_POLL_INTERVAL).await;
    }
}

fn news(view: &View, seen: Option<Position>, mailboxes: &Mailboxes) -> Result<News> {
    let now = Position { mark: view.store.mark, revision: view.store.header.revision };
    let version = |position: Position| (position.mark.connection, position.revision);
    let may_lack_some = seen.is_some_and(|seen| version(seen) != version(now));
    let numbers = may_lack_some.then(|| view.store.device_numbers()).transpose()?;
    let mut position = Ok(now);
    let mut devices = Vec::new();
    view.store.for_devices(&view.store.changed_devices(seen.map(|seen| seen.mark))?, |batch| {
        // A key that is known is not read again, so a watcher goes on though its key file is out of date.
        let known = |device: &DeviceState| {
            let old = mailboxes.by_number(device.number)?.enrolment();
            (old.generation == device.generation && old.id == device.id).then(|| old.key.clone())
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
                key.map(|key| Enrolment::new(device, key).into()),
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
        let is_due = |new: &&Arc<Enrolment>| {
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
                self.devices.keys().for_each(|number| self.schedule.remove(*number));
            }
            self.watchers = watchers;
            changed = self.devices.keys().copied().collect();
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
        new: Option<Arc<Enrolment>>,
        spread: Duration,
    ) {
        let Some(new) = new else { return self.remove(number) };
        match self.devices.get_mut(&number) {
            Some(old) if old.mailbox.enrolment().generation == new.generation => {
                if old.mailbox.set_enrolment(new) {
                    self.schedule.hasten(number, spread.mul_f64(fastrand::f64()));
                }
                old.claimed_by = claimed_by;
            }
            _ => {
                self.remove(number);
                let mailbox = Arc::new(Mailbox::new(new));
                self.mailboxes.insert(&mailbox);
                self.devices.insert(number, Device { mailbox, claimed_by });
            }
        }
    }

    fn remove(&mut self, number: i64) {
        if let Some(device) = self.devices.remove(&number) {
            self.schedule.remove(number);
            self.mailboxes.remove(&device.mailbox);
        }
    }

    /// Puts these devices on the schedule or takes them off it, by whose each is.
    fn share_out(&self, mut numbers: Vec<i64>, moment: &Moment) {
        numbers.retain(|number| {
            let Some(device) = self.devices.get(number) else { return false };
            let is_own = moment.is_owner(self.run, *number, device.claimed_by);
            if !is_own {
                self.schedule.remove(*number);
            }
            is_own && !self.schedule.has(*number)
        });
        let spread = self.spread(numbers.len());
        for number in numbers {
            let mailbox = self.devices[&number].mailbox.clone();
            self.schedule.add(number, mailbox, spread.mul_f64(fastrand::f64()));
        }
    }
}
