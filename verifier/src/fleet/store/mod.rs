//! The interface to a database. The watcher and the commands meet only there.
//!
//! A store keeps what it is given and decides nothing. All that it must do besides is to compare
//! device ids without regard to case, and to forget a device's rows together with the device.

pub mod sqlite;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use hydra_files::{Reference, Region};
use hydra_protocol::DeviceKey;

use super::model::{
    Alert, AlertFilter, AlertState, DeviceState, Event, GivenBytes, HistoryFilter, NewEvent,
    Policy, StoredAlert, Time,
};
use crate::WriteCursor;

/// One connection to a fleet's database.
pub trait Store: Send {
    /// Starts a transaction. One that writes waits for any other that does.
    fn begin(&mut self, access: Access) -> Result<Box<dyn Transaction + '_>>;

    /// Whether anyone holds the [`Lease`], and if so whether they vouch for what is stored. A
    /// transaction begun later has their run in [`Header`].
    fn watcher(&self) -> Result<Option<bool>>;

    /// Takes the right to watch, and starts a run. `None` if someone else has it.
    fn lease(&mut self) -> Result<Option<Box<dyn Lease>>>;

    /// Writes a whole copy to a new file.
    fn backup(&self, to: &Path) -> Result<()>;

    /// The spent keys of the fleet with this name, from where a return to a backup does not reach.
    fn logged_spent_keys(&self, fleet: &str) -> Result<BTreeSet<KeyDigest>>;

    /// Adds to those.
    fn log_spent_keys(&self, fleet: &str, keys: &BTreeSet<KeyDigest>) -> Result<()>;
}

/// A failure of the database, as opposed to a refusal by a rule.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// It could not do what was asked.
    #[error("{0}")]
    Failed(String),
    /// What it has is not what was written.
    #[error("{0}")]
    Damaged(String),
    /// It is not the one that was opened any more, so this connection is of no further use.
    #[error("{0}")]
    Replaced(String),
    /// A later release of HYDRA wrote it.
    #[error("{0}")]
    TooNew(String),
}

/// What is kept of a key that was revoked or replaced.
pub type KeyDigest = [u8; 32];

/// Its SHA-256.
pub fn key_digest(key: &[u8]) -> KeyDigest {
    let digest = digest(&SHA256, key);
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// What a transaction may do.
#[derive(Clone, Copy)]
pub enum Access {
    /// Read one consistent state.
    Read,
    /// Change it too.
    Write,
}

/// The right to watch. It ends when this is dropped, or its process dies.
pub trait Lease: Send + Sync {
    /// Names this run of the watcher.
    fn run(&self) -> i64;

    /// Tells all readers that what is stored may be out of date. It works when nothing can be written.
    fn stop_vouching(&self);

    /// Takes that back. If it returns false, try again in a moment.
    fn vouch(&self) -> bool;
}

/// What is stored once for the whole fleet.
#[derive(Clone, Copy)]
pub struct Header {
    /// Rises with every command.
    pub revision: i64,
    /// The latest watcher's run, whether or not it goes on.
    pub run: Option<i64>,
    /// Whether the first release posted this fleet's alerts.
    pub had_first_webhook: bool,
}

/// Which devices to read.
#[derive(Clone, Copy)]
pub enum Select<'a> {
    /// Every one.
    All,
    /// The one with this number.
    Number(i64),
    /// The one with this id.
    Id(&'a str),
}

/// What the store knows of a key.
pub enum KeyUse {
    /// Nothing.
    Unknown,
    /// The device with this id has it.
    Held(String),
    /// It was revoked or replaced.
    Spent,
}

/// A part of the history, or of the alerts, that is no longer to be kept.
#[derive(Clone, Copy)]
pub enum Surplus {
    /// Whatever is older than this.
    Before(Time),
    /// The events of a device, up to and with the one with this number.
    Events {
        /// The device.
        device: i64,
        /// The number.
        last: i64,
    },
    /// Likewise its alerts.
    Alerts {
        /// The device.
        device: i64,
        /// The number.
        last: i64,
    },
}

/// One consistent view of the database. Its changes all happen on [`commit`](Self::commit), or none do.
///
/// Devices go by their numbers, and releases by their ids.
pub trait Transaction {
    /// Makes the changes durable.
    fn commit(self: Box<Self>) -> Result<()>;

    /// Reads the header.
    fn header(&self) -> Result<Header>;
    /// Changes the header's revision.
    fn set_revision(&self, revision: i64) -> Result<()>;
    /// The key that signs tokens, in PKCS #8.
    fn signing_key(&self) -> Result<Vec<u8>>;

    /// Reads devices, each with its findings from the oldest on. One without a key is `revoked`.
    fn devices(&self, select: Select) -> Result<Vec<DeviceState>>;
    /// Adds a device that has no evidence yet, under a new number, which it returns.
    fn add_device(&self, device: &DeviceState, key: &DeviceKey) -> Result<i64>;
    /// Writes what differs between a device as it was read, and as it is to be.
    fn update_device(&self, old: &DeviceState, new: &DeviceState) -> Result<()>;
    /// Forgets a device, with its history and its assignments. Its alerts stay.
    fn remove_device(&self, device: i64) -> Result<()>;

    /// The keys of those that have one.
    fn keys(&self, select: Select) -> Result<Vec<(i64, DeviceKey)>>;
    /// Erases a device's key, remembers it as spent, and puts any new one in its place.
    fn replace_key(&self, device: i64, key: Option<&DeviceKey>) -> Result<()>;
    /// Looks a key up.
    fn key_use(&self, key: &DeviceKey) -> Result<KeyUse>;
    /// All keys that are spent.
    fn spent_keys(&self) -> Result<BTreeSet<KeyDigest>>;
    /// Adds to those.
    fn add_spent_key(&self, key: &KeyDigest) -> Result<()>;

    /// Reads a device's write cursor.
    fn cursor(&self, device: i64) -> Result<WriteCursor>;
    /// Writes it.
    fn set_cursor(&self, device: i64, cursor: &WriteCursor) -> Result<()>;
    /// All own bytes that a device was given, the oldest first. They outlast their release.
    fn given_bytes(&self, device: i64) -> Result<Vec<GivenBytes>>;
    /// Adds to those, under a number that is higher than any before.
    fn give_bytes(&self, device: i64, part: &str, release: &str, bytes: &[u8]) -> Result<()>;

    /// Reads the policy.
    fn policy(&self) -> Result<Policy>;
    /// Writes what differs between the two. A release that is removed takes its reference with it.
    fn update_policy(&self, old: &Policy, new: &Policy) -> Result<()>;
    /// Keeps the reference of a release in the policy. `file` is its very bytes. Returns whether
    /// it took the place of something else.
    fn set_reference(&self, release: &str, regions: &[Region], file: &[u8]) -> Result<bool>;
    /// Reads it back. One that has changed is [`StoreError::Damaged`].
    fn reference(&self, release: &str) -> Result<Option<Reference>>;
    /// Reads only its regions, without their bytes. An unknown release has none.
    fn regions(&self, release: &str) -> Result<Vec<Region>>;

    /// Adds to a device's history.
    fn add_event(&self, device: i64, event: &NewEvent) -> Result<()>;
    /// Reads events, from the newest back.
    fn events(&self, filter: &HistoryFilter) -> Result<Vec<Event>>;

    /// Adds an alert, which is then waiting.
    fn add_alert(&self, device: i64, id: &str, alert: &Alert) -> Result<()>;
    /// Reads alerts, from the oldest on.
    fn alerts(&self, filter: &AlertFilter) -> Result<Vec<StoredAlert>>;
    /// What is posted for the alert with this number, if that is waiting.
    fn waiting_body(&self, number: i64) -> Result<Option<String>>;
    /// Says what has become of it.
    fn set_alert_state(&self, number: i64, state: AlertState) -> Result<()>;
    /// How many are waiting.
    fn count_waiting_alerts(&self) -> Result<i64>;

    /// What each device has beyond its newest so many events, and as many alerts.
    fn surplus(&self, per_device: u32) -> Result<Vec<Surplus>>;
    /// Removes at most `most` rows of it, and returns how many. A finding's alert stays while it waits.
    fn trim(&self, surplus: Surplus, most: usize) -> Result<usize>;
}
