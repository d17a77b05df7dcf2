//! One device's way from a state to the next.

use crate::fleet::model::{Alert, DeviceState, DeviceStatus, EventKind, NewEvent, Time};
use crate::{Pages, WriteCursor};

/// A device's state as rules change it, and all else that they ask to be stored with it.
#[derive(Clone, Debug)]
pub struct Transition {
    /// The state so far.
    pub device: DeviceState,
    /// For its history, in order.
    pub events: Vec<NewEvent>,
    /// For the webhook, in order.
    pub alerts: Vec<Alert>,
    /// Its new write cursor, if that must be stored.
    pub cursor: Option<WriteCursor>,
    /// Its status, if its verdict has entered the history.
    pub news: Option<DeviceStatus>,
    pub(super) now: Time,
}

impl Transition {
    /// One that has changed nothing yet.
    pub fn new(device: DeviceState, now: Time) -> Self {
        Self { device, events: Vec::new(), alerts: Vec::new(), cursor: None, news: None, now }
    }

    pub(super) fn log(&mut self, kind: EventKind, text: String) {
        self.log_pages(kind, text, Vec::new());
    }

    pub(super) fn log_pages(&mut self, kind: EventKind, text: String, pages: Vec<Pages>) {
        self.events.push(NewEvent { time: self.now, kind, verdict: None, text, pages });
    }
}
