//! The interface to a database. The watcher and the commands meet only there.
//!
//! A store keeps what it is given and decides nothing. All that it must do besides is to compare
//! device ids without regard to case, and to forget a device's rows together with the device.

pub mod sqlite;

use std::path::Path;

use anyhow::Result;
use hydra_files::{Reference, Region};
use hydra_protocol::DeviceKey;

use super::model::{DeviceState, Event, NewEvent, Policy, Retention};
use crate::WriteCursor;

/// One connection to a fleet's database.
pub trait Store: Send {
    /// Starts a transaction. One that writes waits for any other that does.
    fn begin(&mut self, access: Access) -> Result<Box<dyn Transaction + '_>>;

    /// Whether anyone holds the [`Lease`]. If so, a transaction begun later has its run in [`Header`].
    fn is_watched(&self) -> Result<bool>;

    /// Takes the right to watch, and starts a run. `None` if someone else has it.
    fn lease(&mut self, alerting: bool) -> Result<Option<Lease>>;

    /// Writes a whole copy to a new file.
    fn backup(&self, to: &Path) -> Result<()>;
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
pub struct Lease {
    /// Names this run of the watcher.
    pub run: i64,
    /// Whatever the store needs to keep alive for that long.
    pub guard: Box<dyn Send>,
}

/// What is stored once for the whole fleet.
#[derive(Clone, Copy)]
pub struct Header {
    /// Rises with every command.
    pub revision: i64,
    /// The latest watcher's run, whether or not it goes on.
    pub run: Option<i64>,
    /// Whether that watcher had a webhook.
    pub alerting: bool,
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

/// An alert that has yet to be delivered.
pub struct QueuedAlert {
    /// Its place in the queue.
    pub number: i64,
    /// The id that the receiver sees.
    pub id: String,
    /// What is posted.
    pub body: String,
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
    /// Forgets a device, with its history and its assignments. Its queued alerts stay.
    fn remove_device(&self, device: i64) -> Result<()>;

    /// The keys of those that have one.
    fn keys(&self, select: Select) -> Result<Vec<(i64, DeviceKey)>>;
    /// Erases a device's key, remembers it as spent, and puts any new one in its place.
    fn replace_key(&self, device: i64, key: Option<&DeviceKey>) -> Result<()>;
    /// Looks a key up.
    fn key_use(&self, key: &DeviceKey) -> Result<KeyUse>;

    /// Reads a device's write cursor.
    fn cursor(&self, device: i64) -> Result<WriteCursor>;
    /// Writes it.
    fn set_cursor(&self, device: i64, cursor: &WriteCursor) -> Result<()>;
    /// A device's own bytes for one part, with the release that each were given for, the newest first.
    fn own_bytes(&self, device: i64, part: &str) -> Result<Vec<(String, Vec<u8>)>>;
    /// Adds to those, or replaces them for this release.
    fn set_own_bytes(&self, device: i64, part: &str, release: &str, bytes: &[u8]) -> Result<()>;

    /// Reads the policy.
    fn policy(&self) -> Result<Policy>;
    /// Writes what differs between the two. No release or group is ever removed.
    fn update_policy(&self, old: &Policy, new: &Policy) -> Result<()>;
    /// Keeps the reference of a release in the policy. `file` is its very bytes.
    fn add_reference(&self, release: &str, regions: &[Region], file: &[u8]) -> Result<()>;
    /// Reads it back.
    fn reference(&self, release: &str) -> Result<Option<Reference>>;
    /// Reads only its regions, without their bytes. An unknown release has none.
    fn regions(&self, release: &str) -> Result<Vec<Region>>;

    /// Adds to a device's history.
    fn add_event(&self, device: i64, event: &NewEvent) -> Result<()>;
    /// One device's events or everyone's, whose numbers are below `before`, from the newest back.
    fn events(&self, device: Option<i64>, before: i64, limit: u32) -> Result<Vec<Event>>;
    /// Removes the events that are not to be kept.
    fn prune_events(&self, retention: Retention) -> Result<()>;

    /// Puts an alert at the end of the queue.
    fn add_alert(&self, device: i64, id: &str, body: &str) -> Result<()>;
    /// The first alert after this place in the queue that is the oldest of its device's.
    fn next_alert(&self, after: i64) -> Result<Option<QueuedAlert>>;
    /// Takes one out of the queue.
    fn remove_alert(&self, number: i64) -> Result<()>;
    /// The length of the queue.
    fn count_alerts(&self) -> Result<i64>;
}
