//! How other tasks reach a device's poller.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hydra_files::typed::Address;
use hydra_protocol::DeviceKey;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::fleet::model::DeviceState;
use crate::fleet::sync::lock;

/// What a poller needs of a device, as commands last left it.
#[derive(Clone)]
pub struct Enrolment {
    pub number: i64,
    pub id: String,
    pub address: Option<Address>,
    pub generation: u32,
    pub key: DeviceKey,
    pub edits: i64,
    pub rechecks: i64,
}

impl Enrolment {
    pub fn new(device: DeviceState, key: DeviceKey) -> Self {
        let DeviceState { number, id, address, generation, edits, rechecks, .. } = device;
        Self { number, id, address, generation, key, edits, rechecks }
    }

    /// Whether a command has changed something since `old` that calls for an attempt.
    pub fn is_due_after(&self, old: &Self) -> bool {
        (&old.address, old.edits, old.rechecks) != (&self.address, self.edits, self.rechecks)
    }
}

/// Where a device answered its latest attestation.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Nowhere,
    Enrolled,
    CheckedIn(SocketAddr),
}

/// What one poller shares with the other tasks.
pub struct Mailbox {
    contents: Mutex<Contents>,
    /// Asks the poller for an attempt ahead of its schedule.
    wake: Notify,
}

struct Contents {
    enrolment: Enrolment,
    hint: Option<SocketAddr>,
    reach: Reach,
    /// How long the poller is to wait when it is woken.
    delay: Duration,
}

impl Mailbox {
    pub fn new(enrolment: Enrolment) -> Self {
        let contents = Mutex::new(Contents {
            enrolment,
            hint: None,
            reach: Reach::Nowhere,
            delay: Duration::ZERO,
        });
        Self { contents, wake: Notify::new() }
    }

    pub fn enrolment(&self) -> Enrolment {
        lock(&self.contents).enrolment.clone()
    }

    /// If that calls for an attempt, it is made after `delay`.
    pub fn set_enrolment(&self, new: Enrolment, delay: Duration) {
        let mut contents = lock(&self.contents);
        if new.is_due_after(&contents.enrolment) {
            contents.delay = delay;
            self.wake.notify_one();
        }
        contents.enrolment = new;
    }

    /// Waits until an attempt is due, or is asked for.
    pub async fn wait(&self, due: Instant) {
        if timeout_at(due, self.wake.notified()).await.is_ok() {
            let delay = std::mem::take(&mut lock(&self.contents).delay);
            sleep_until(due.min(Instant::now() + delay)).await;
        }
    }

    /// Whether a check-in from there could tell us anything.
    pub fn is_news(&self, from: SocketAddr) -> bool {
        ![Reach::Enrolled, Reach::CheckedIn(from)].contains(&lock(&self.contents).reach)
    }

    pub fn set_reach(&self, reach: Reach) {
        lock(&self.contents).reach = reach;
    }

    /// Asks for an attestation that tries this address too.
    pub fn hint(&self, address: SocketAddr) {
        lock(&self.contents).hint = Some(address);
        self.wake.notify_one();
    }

    pub fn take_hint(&self) -> Option<SocketAddr> {
        lock(&self.contents).hint.take()
    }
}

/// The mailbox of each device that has a key, whichever watcher's it is.
#[derive(Default)]
pub struct Mailboxes(Mutex<Index>);

#[derive(Default)]
struct Index {
    by_number: HashMap<i64, Arc<Mailbox>>,
    /// In lower case.
    by_id: HashMap<Box<str>, Arc<Mailbox>>,
    /// The devices that have checked in since the roster last looked.
    checked_in: BTreeSet<i64>,
}

impl Mailboxes {
    pub fn by_id(&self, id: &str) -> Option<Arc<Mailbox>> {
        lock(&self.0).by_id.get(&*id.to_ascii_lowercase()).cloned()
    }

    pub fn by_number(&self, number: i64) -> Option<Arc<Mailbox>> {
        lock(&self.0).by_number.get(&number).cloned()
    }

    pub fn insert(&self, mailbox: &Arc<Mailbox>) {
        let (Enrolment { number, id, .. }, mut index) = (mailbox.enrolment(), lock(&self.0));
        index.by_number.insert(number, mailbox.clone());
        index.by_id.insert(id.to_ascii_lowercase().into(), mailbox.clone());
    }

    pub fn remove(&self, mailbox: &Mailbox) {
        let (Enrolment { number, id, .. }, mut index) = (mailbox.enrolment(), lock(&self.0));
        index.by_number.remove(&number);
        index.by_id.remove(&*id.to_ascii_lowercase());
    }

    pub fn note_check_in(&self, number: i64) {
        lock(&self.0).checked_in.insert(number);
    }

    pub fn take_check_ins(&self) -> BTreeSet<i64> {
        std::mem::take(&mut lock(&self.0).checked_in)
    }
}
