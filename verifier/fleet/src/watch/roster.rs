//! Follows the store, and keeps on the schedule each device that has a key and is this watcher's.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::Shared;
use super::mailbox::{Enrolment, Mailbox, Mailboxes};
use super::settings::STORE_POLL_INTERVAL;
use crate::model::{DeviceState, Moment};
use crate::service::health::{KEYS, READING};
use crate::service::worker::Worker;
use crate::store::{Mark, StoreError};
use crate::transaction::View;

/// Devices that are new, or are rechecked together, start this far apart on average.
const SPACING: Duration = Duration::from_millis(1);

/// The largest share of a period over which new or rechecked devices' attempts are spread.
const LONGEST_SPREAD: f64 = 0.8;

struct Roster {
    shared: Arc<Shared>,
    devices: BTreeMap<i64, Device>,
    /// How far the roster has read the store's changes.
    seen: Option<Position>,
    /// Each watcher's run, and when that watcher joined.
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

struct Changes {
    moment: Moment,
    /// An error if the keys could not be read. The same changes are then read again.
    position: Result<Position>,
    /// The numbers of all devices, if any device could have been removed.
    numbers: Option<Vec<i64>>,
    /// The changed devices: number, claiming watcher, and enrolment if there is a usable key.
    devices: Vec<(i64, Option<i64>, Option<Arc<Enrolment>>)>,
}

/// Follows commands and the other watchers, and returns only if the database is replaced.
pub async fn follow(worker: Worker, shared: Arc<Shared>) -> Result<()> {
    let run = shared.run;
    let mut roster =
        Roster { shared: shared.clone(), devices: BTreeMap::new(), seen: None, watchers: vec![] };
    loop {
        let start = Instant::now();
        let seen = roster.seen;
        // A device that checks in here, but is another watcher's, is claimed for this watcher.
        let mut claims = Vec::from_iter(shared.mailboxes.take_check_ins());
        claims
            .retain(|device| roster.devices.contains_key(device) && !shared.schedule.has(*device));
        let for_worker = shared.clone();
        let read = worker.with(move |fleet| {
            if !claims.is_empty() {
                // After a failure the device checks in again, and the recorder reports the cause.
                let _ = fleet.claim(&claims, run);
            }
            let is_shared = fleet.is_shared();
            fleet.read(|view| {
                let replaced = "the database was replaced while in use; see `restore`";
                let is_listed = is_shared || view.moment.watcher(run).is_some();
                ensure!(is_listed, StoreError::Replaced(replaced.into()));
                changes(view, seen, &for_worker.mailboxes)
            })
        });
        match read.await {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Replaced(_))) => {
                return Err(error);
            }
            read => {
                if let Some(changes) = shared.health.note(READING, read) {
                    roster.apply(changes);
                }
            }
        }
        shared.roster_read_at.send_replace(start);
        tokio::time::sleep(STORE_POLL_INTERVAL).await;
    }
}

fn changes(view: &View, seen: Option<Position>, mailboxes: &Mailboxes) -> Result<Changes> {
    let now = Position { mark: view.store.mark, revision: view.store.header.revision };
    let version = |position: Position| (position.mark.connection, position.revision);
    let may_lack_some = seen.is_some_and(|seen| version(seen) != version(now));
    let numbers = may_lack_some.then(|| view.store.device_numbers()).transpose()?;
    let mut position = Ok(now);
    let mut devices = Vec::new();
    view.store.for_devices(&view.store.changed_devices(seen.map(|seen| seen.mark))?, |batch| {
        // Known keys are not read again, so a watcher keeps working with an outdated key file.
        let known = |device: &DeviceState| {
            let old = mailboxes.by_number(device.number)?.enrolment();
            (old.generation == device.generation && old.id == device.id).then(|| old.key.clone())
        };
        let unknown = batch.iter().filter(|device| !device.revoked && known(device).is_none());
        let unknown = Vec::from_iter(unknown.map(|device| device.number));
        let mut keys = HashMap::new();
        if !unknown.is_empty() {
            match view.store.keys(&unknown) {
                Ok(read) => keys = read,
                Err(error) => position = Err(error),
            }
        }
        for device in batch {
            let read = keys.remove(&device.number);
            let read =
                read.and_then(|key| key.inspect_err(|error| tracing::error!("{error}")).ok());
            let key = read.or_else(|| known(&device)).filter(|_| !device.revoked);
            let DeviceState { number, claimed_by, .. } = device;
            devices.push((number, claimed_by, key.map(|key| Enrolment::new(device, key).into())));
        }
        Ok(())
    })?;
    Ok(Changes { moment: view.moment.clone(), position, numbers, devices })
}

impl Roster {
    fn apply(&mut self, Changes { moment, position, numbers, devices }: Changes) {
        self.seen = self.shared.health.note(KEYS, position).or(self.seen);
        if let Some(numbers) = numbers {
            let gone = self.devices.keys().filter(|number| numbers.binary_search(number).is_err());
            for number in Vec::from_iter(gone.copied()) {
                self.remove(number);
            }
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
            // If this watcher has joined anew, others had its devices meanwhile, so its pollers'
            // state is out of date.
            if !watchers.iter().any(|now| now.0 == self.shared.run && self.watchers.contains(now)) {
                self.devices.keys().for_each(|number| self.shared.schedule.remove(*number));
            }
            self.watchers = watchers;
            changed = self.devices.keys().copied().collect();
        }
        self.reschedule(changed, &moment);
    }

    fn spread(&self, devices: usize) -> Duration {
        (SPACING * devices as u32).min(self.shared.settings.timing.period.mul_f64(LONGEST_SPREAD))
    }

    /// Updates a device. Its mailbox and its poller are kept for as long as its key is the same.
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
                    self.shared.schedule.hasten(number, spread.mul_f64(fastrand::f64()));
                }
                old.claimed_by = claimed_by;
            }
            _ => {
                self.remove(number);
                let mailbox = Arc::new(Mailbox::new(new));
                self.shared.mailboxes.insert(&mailbox);
                self.devices.insert(number, Device { mailbox, claimed_by });
            }
        }
    }

    fn remove(&mut self, number: i64) {
        if let Some(device) = self.devices.remove(&number) {
            self.shared.schedule.remove(number);
            self.shared.mailboxes.remove(&device.mailbox);
        }
    }

    /// Schedules those of these devices that are this watcher's, and takes the others off.
    fn reschedule(&self, mut numbers: Vec<i64>, moment: &Moment) {
        numbers.retain(|number| {
            let Some(device) = self.devices.get(number) else { return false };
            let is_own = moment.is_owner(self.shared.run, *number, device.claimed_by);
            if !is_own {
                self.shared.schedule.remove(*number);
            }
            is_own && !self.shared.schedule.has(*number)
        });
        let spread = self.spread(numbers.len());
        for number in numbers {
            let mailbox = self.devices[&number].mailbox.clone();
            self.shared.schedule.add(number, mailbox, spread.mul_f64(fastrand::f64()));
        }
    }
}
