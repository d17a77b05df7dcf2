//! A mailbox for each device, through which the roster and the check-ins reach the device's poller.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hydra_files::typed::Address;
use hydra_protocol::DeviceKey;

use crate::model::{DeviceState, Observations};
use crate::sync::lock;
use hydra_verifier_core::Platform;

/// What a poller needs to know of a device, as operators' commands last left it.
#[derive(Clone)]
pub struct Enrolment {
    pub number: i64,
    pub id: String,
    pub platform: Platform,
    pub address: Option<Address>,
    pub generation: u32,
    pub key: DeviceKey,
    pub edits: i64,
    pub rechecks: i64,
}

impl Enrolment {
    pub fn new(device: DeviceState, key: DeviceKey) -> Self {
        let DeviceState { number, id, platform, address, generation, edits, rechecks, .. } = device;
        Self { number, id, platform, address, generation, key, edits, rechecks }
    }

    /// Returns the state with which an attempt begins. The generation is that of `self.key`,
    /// although the store may have a later one by now.
    pub fn device_state(&self, observations: Observations) -> DeviceState {
        let new = DeviceState::new(self.id.clone(), String::new(), self.platform, self.generation);
        DeviceState { number: self.number, rechecks: self.rechecks, observations, ..new }
    }

    /// Returns whether a change since `old` calls for an attempt at once.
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

pub struct Mailbox(Mutex<Contents>);

struct Contents {
    enrolment: Arc<Enrolment>,
    /// The address of the device's latest authentic check-in.
    hint: Option<SocketAddr>,
    /// Whether no attempt has taken that address yet.
    is_hint_new: bool,
    reach: Reach,
}

impl Mailbox {
    pub fn new(enrolment: Arc<Enrolment>) -> Self {
        let reach = Reach::Nowhere;
        Self(Mutex::new(Contents { enrolment, hint: None, is_hint_new: false, reach }))
    }

    pub fn enrolment(&self) -> Arc<Enrolment> {
        lock(&self.0).enrolment.clone()
    }

    /// Takes in a new enrolment, and returns whether the change calls for an attempt.
    pub fn set_enrolment(&self, new: Arc<Enrolment>) -> bool {
        let enrolment = &mut lock(&self.0).enrolment;
        let is_due = new.is_due_after(enrolment);
        // The mailbox and the poller go on sharing the old copy, unless the new one differs.
        if is_due || (&new.id, new.platform) != (&enrolment.id, enrolment.platform) {
            *enrolment = new;
        }
        is_due
    }

    /// Returns false if the device already answers at `from`, or at its enrolled address.
    pub fn is_news(&self, from: SocketAddr) -> bool {
        ![Reach::Enrolled, Reach::CheckedIn(from)].contains(&lock(&self.0).reach)
    }

    pub fn set_reach(&self, reach: Reach) {
        lock(&self.0).reach = reach;
    }

    /// Has the next attempt try `address` too.
    pub fn hint(&self, address: SocketAddr) {
        let contents = &mut *lock(&self.0);
        contents.hint = Some(address);
        contents.is_hint_new = true;
    }

    pub fn take_hint(&self) -> Option<SocketAddr> {
        let contents = &mut *lock(&self.0);
        contents.hint.filter(|_| std::mem::take(&mut contents.is_hint_new))
    }

    pub fn latest_hint(&self) -> Option<SocketAddr> {
        lock(&self.0).hint
    }
}

/// The mailboxes of all devices that have a key, including other watchers' devices.
#[derive(Default)]
pub struct Mailboxes(Mutex<Index>);

#[derive(Default)]
struct Index {
    by_number: HashMap<i64, Arc<Mailbox>>,
    /// The ids are in lower case.
    by_id: HashMap<Box<str>, Arc<Mailbox>>,
    /// The devices that have checked in since the roster last took this list.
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
        let Enrolment { number, id, .. } = &*mailbox.enrolment();
        let mut index = lock(&self.0);
        index.by_number.insert(*number, mailbox.clone());
        index.by_id.insert(id.to_ascii_lowercase().into(), mailbox.clone());
    }

    pub fn remove(&self, mailbox: &Mailbox) {
        let Enrolment { number, id, .. } = &*mailbox.enrolment();
        let mut index = lock(&self.0);
        index.by_number.remove(number);
        index.by_id.remove(&*id.to_ascii_lowercase());
    }

    pub fn note_check_in(&self, number: i64) {
        lock(&self.0).checked_in.insert(number);
    }

    pub fn take_check_ins(&self) -> BTreeSet<i64> {
        std::mem::take(&mut lock(&self.0).checked_in)
    }
}
