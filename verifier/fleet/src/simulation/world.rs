//! Stand-ins for the store, the watcher and the webhook, which only carry state to the rules.

use std::sync::Arc;
use std::time::Duration;

use hydra_files::Reference;
use hydra_protocol::Keys;

use super::device::{Device, per_device_bytes};
use crate::model::*;
use crate::rules::outbox::{self, Disposition, Lane};
use crate::rules::{Backlog, DataChoices, DeviceIndex, Run, Transition, cause_at};
use crate::watch::examination::{Examination, ExpectedMemory};
use hydra_verifier_core::{Platform, WriteCursor, greet};

pub const EXPIRY_MS: i64 = 130_000;
pub const FULL_PASS_MS: i64 = 300_000;
pub const DEBOUNCE: u32 = 2;

pub struct Row {
    pub state: DeviceState,
    cursor: WriteCursor,
    pub given: Vec<GivenBytes>,
}

pub struct Watcher {
    pub run: i64,
    is_vouching: bool,
    backlog: Backlog,
    pollers: Vec<(DeviceState, WriteCursor)>,
}

pub struct World {
    pub releases: &'static [Arc<Reference>],
    pub devices: Vec<Device>,
    pub rows: Vec<Row>,
    pub policy: Policy,
    pub alerts: Vec<(StoredAlert, Alert)>,
    pub watcher: Option<Watcher>,
    pub now: Now,
    pub disk_is_full: bool,
    runs: i64,
}

impl World {
    pub fn new(releases: &'static [Arc<Reference>], devices: u8) -> Self {
        let row = |number: u8| {
            let state =
                DeviceState::new(format!("d{number}"), "all".into(), Platform::Simulator, 1);
            let state = DeviceState { number: number.into(), ..state };
            Row { state, cursor: WriteCursor::default(), given: vec![] }
        };
        let mut world = Self {
            releases,
            devices: (0..devices).map(|number| Device::new(number, &releases[0])).collect(),
            rows: (0..devices).map(row).collect(),
            policy: Policy::default(),
            alerts: vec![],
            watcher: None,
            now: Now { calendar: Time(0), steady_ms: 0 },
            disk_is_full: false,
            runs: 0,
        };
        world.roll_out(0);
        (0..devices.into()).for_each(|number| world.give(number, 0));
        world
    }

    pub fn release_id(&self, release: usize) -> String {
        hex::encode(self.releases[release].release())
    }

    pub fn moment(&self) -> Moment {
        let state = |&Watcher { run, is_vouching, .. }: &Watcher| WatcherState {
            run,
            is_alive: true,
            is_vouching,
            ..WatcherState::default()
        };
        Moment { now: self.now, watched_ms: 0, watchers: self.watcher.iter().map(state).collect() }
    }

    /// Returns the devices with this verdict, as the device index finds them.
    pub fn surveyed(&self, verdict: FleetVerdict) -> Vec<i64> {
        let mut index = DeviceIndex::default();
        let moment = self.moment();
        self.rows.iter().for_each(|row| index.put(row.state.clone()));
        let last = |row: &Row| Some((row.state.number, row.state.last_attempt?.validity));
        let filter = Filter { verdict: Some(verdict), ..Filter::default() };
        index.survey(&self.policy, &moment, &self.rows.iter().filter_map(last).collect(), &filter).1
    }

    pub fn cause(&self, number: usize) -> Cause {
        cause_at(&self.rows[number].state, &self.policy, &self.moment())
    }

    pub fn apply(
        &mut self,
        number: usize,
        moment: Moment,
        rule: impl FnOnce(&mut Transition, &Policy),
    ) {
        let row = &mut self.rows[number];
        let mut transition = Transition::new(row.state.clone(), moment);
        rule(&mut transition, &self.policy);
        row.state = transition.device;
        row.cursor = transition.cursor.unwrap_or(row.cursor.clone());
        for alert in transition.alerts {
            let stored = StoredAlert {
                number: self.alerts.len() as i64,
                id: String::new(),
                time: alert.time,
                device: row.state.number,
                device_id: row.state.id.clone(),
                kind: alert.kind,
                verdict: alert.device.verdict,
                state: AlertState::Waiting,
            };
            self.alerts.push((stored, alert));
        }
    }

    /// Reviews every verdict, as `Fleet::change` does after each command.
    pub fn review(&mut self) {
        (0..self.rows.len())
            .for_each(|number| self.apply(number, self.moment(), Transition::review));
    }

    pub fn roll_out(&mut self, release: usize) {
        let id = self.release_id(release);
        self.policy.add_release(&self.releases[release], self.now.calendar);
        self.policy.reinstate(&id).unwrap();
        self.policy.assign(&id, &Assignee::Group("all".into())).unwrap();
    }

    /// Imports a device's file, with this calibration for the release that it runs.
    pub fn give(&mut self, number: usize, calibration: u8) {
        let release = self.release_id(self.devices[number].release);
        let given = &mut self.rows[number].given;
        for (part, bytes) in per_device_bytes(calibration, 1) {
            let number = given.len() as i64 + 1;
            given.push(GivenBytes {
                number,
                part,
                release: release.clone(),
                bytes,
                is_tentative: false,
            });
        }
    }

    pub fn start_watcher(&mut self) {
        self.runs += 1;
        let pollers = self.rows.iter().map(|row| (row.state.clone(), row.cursor.clone())).collect();
        let backlog = Backlog::default();
        self.watcher = Some(Watcher { run: self.runs, is_vouching: true, backlog, pollers });
    }

    /// Makes an attempt, if the watcher would. Returns the outcome, and whether it has a
    /// measurement.
    pub fn attempt(&mut self, number: usize, datagrams: usize) -> Option<(Outcome, bool)> {
        let row = &self.rows[number];
        let device = &mut self.devices[number];
        let may_try = |w: &&mut Watcher| !row.state.revoked && !w.backlog.is_full(number as i64);
        let watcher = self.watcher.as_mut().filter(may_try)?;
        let (state, cursor) = &mut watcher.pollers[number];
        let keys = Keys::new(&device.key);
        state.generation = row.state.generation;
        let expiry = Duration::from_millis(EXPIRY_MS as u64);
        let mut outcome = Outcome::begin(state.clone(), cursor.clone(), self.now, expiry);
        let reference = self.releases[device.release].clone();
        let mut measured = false;
        let mut link = device.link(self.now.steady_ms, datagrams);
        match pollster::block_on(greet(&mut link, &keys)).unwrap() {
            None => outcome.conclude(Cause::NoAnswer, String::new()),
            Some(welcome) if self.policy.release(&hex::encode(welcome.release)).is_none() => {
                outcome.take_welcome(&welcome);
                outcome.conclude(Cause::UnknownRelease, String::new());
            }
            Some(welcome) => {
                outcome.take_welcome(&welcome);
                let data = DataChoices::new(&reference, &row.given);
                let examination = Examination {
                    keys: &keys,
                    platform: Platform::Simulator,
                    expected: &ExpectedMemory { data, reference },
                    max_age_s: (FULL_PASS_MS / 1000) as u32,
                    load_time: Duration::from_secs(60),
                };
                measured =
                    pollster::block_on(examination.run(&mut link, welcome, &mut outcome)).unwrap();
            }
        }
        outcome.finish(&mut state.observations);
        *cursor = outcome.cursor.clone();
        watcher.backlog.push(outcome.clone());
        Some((outcome, measured))
    }

    /// Stores the backlog unless the disk is full. Returns whether it did.
    pub fn record(&mut self) -> bool {
        let Some(watcher) = self.watcher.as_mut().filter(|w| !w.backlog.is_empty()) else {
            return false;
        };
        watcher.is_vouching = !self.disk_is_full;
        if watcher.is_vouching {
            let run = Run { id: watcher.run, debounce: DEBOUNCE, clock_offset_ms: 0 };
            for outcome in std::mem::take(&mut watcher.backlog).iter() {
                self.apply(outcome.device as usize, self.moment(), |t, policy| {
                    t.record(outcome, policy, run)
                });
            }
        }
        !self.disk_is_full
    }

    pub fn findings_wait(&self) -> bool {
        self.alerts.iter().any(|(alert, _)| {
            (alert.kind, alert.state) == (AlertKind::Finding, AlertState::Waiting)
        })
    }

    /// Posts the first alert of a lane that can be posted, and returns it.
    pub fn deliver(&mut self, lane: Lane) -> Option<StoredAlert> {
        self.watcher.as_ref()?;
        let waiting = self.alerts.iter().filter(|(alert, _)| alert.state == AlertState::Waiting);
        for alert in outbox::due(waiting.map(|(alert, _)| alert.clone()).collect(), lane) {
            let device = alert.device as usize;
            let now = (&self.rows[device].state, self.cause(device));
            let disposition = outbox::disposition(alert.kind, Some(now), self.findings_wait());
            let state = &mut self.alerts[alert.number as usize].0.state;
            match disposition {
                Disposition::Post if !self.disk_is_full => *state = AlertState::Delivered,
                Disposition::Supersede if !self.disk_is_full => *state = AlertState::Superseded,
                _ => {}
            }
            if disposition == Disposition::Post {
                for (old, _) in &mut self.alerts {
                    let is_waiting = old.state == AlertState::Waiting;
                    if is_waiting && outbox::supersedes(&alert, old) && !self.disk_is_full {
                        old.state = AlertState::Superseded;
                    }
                }
                return Some(alert);
            }
        }
        None
    }
}
