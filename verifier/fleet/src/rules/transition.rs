//! [`Transition`], which collects all that rules do to one device.

use crate::model::{Alert, DeviceState, DeviceStatus, EventKind, Job, Moment, NewEvent};
use hydra_verifier_core::{Pages, WriteCursor};

/// A device's state as rules change it, and all else that they ask to be stored with it.
#[derive(Clone, Debug)]
pub struct Transition {
    pub device: DeviceState,
    pub events: Vec<NewEvent>,
    pub alerts: Vec<Alert>,
    /// The new write cursor, if it must be stored.
    pub cursor: Option<WriteCursor>,
    /// The device's status, if a new verdict has entered the history.
    pub news: Option<DeviceStatus>,
    /// The operator's name, if a request with an API token is acting.
    pub by: Option<String>,
    /// The device's latest job. [`Self::record`] needs it for an outcome that shows a reboot.
    pub last_job: Option<Job>,
    pub(super) moment: Moment,
}

impl Transition {
    pub fn new(device: DeviceState, moment: Moment) -> Self {
        let events = Vec::new();
        let alerts = Vec::new();
        Self { device, events, alerts, cursor: None, news: None, by: None, last_job: None, moment }
    }

    pub(super) fn log(&mut self, kind: EventKind, text: String) -> &mut NewEvent {
        let time = self.moment.now.calendar;
        let by = self.by.clone();
        self.events.push_mut(NewEvent { time, kind, verdict: None, text, pages: Vec::new(), by })
    }

    pub(super) fn log_pages(&mut self, kind: EventKind, text: String, pages: Vec<Pages>) {
        self.log(kind, text).pages = pages;
    }
}
