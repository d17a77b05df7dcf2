//! What really happened, and the checks of the store against that after every step.
//!
//! The numbers in the messages are those of the rules in `docs/design/testing.md`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::{DEVICES, EXPIRY_MS, HONEST, History, time};
use crate::View;
use crate::model::{
    Cause, DeviceState, Filter, FleetVerdict, Job, KeyStorage, RolloutState, StagedRollout,
};
use crate::store::{KeyDigest, key_digest};

/// What the store says at one instant.
#[derive(Default)]
pub struct Snapshot {
    /// Each device's row, by its place. A device that is not enrolled has none.
    pub rows: [Option<Row>; DEVICES],
    pub rollout: Option<StagedRollout>,
    /// The ids of the releases that the fleet has, and of those that are retired.
    pub known: BTreeSet<String>,
    retired: BTreeSet<String>,
}

pub struct Row {
    pub state: DeviceState,
    pub job: Option<Job>,
    verdict: FleetVerdict,
    key: Option<KeyDigest>,
    /// The value of the device's secret, and whether that is held back.
    secret: Option<(Vec<u8>, bool)>,
}

/// An attestation that rightly found a device unchanged.
#[derive(Clone, Copy)]
pub struct Passed {
    pub run: i64,
    pub at_ms: i64,
    pub release: &'static str,
}

/// What really happened to one device. The product never sees this.
#[derive(Default)]
pub struct DeviceTruth {
    /// The last stored attestation, if that rightly passed the device.
    pub passed: Option<Passed>,
    /// When the device's last update by a roll-out ended.
    pub updated_at_ms: Option<i64>,
    /// Whether an attestation or a command has found something that nobody has acknowledged.
    pub has_finding: bool,
    /// Whether the device had a finding when a restore dropped it. A later restore may rightly
    /// bring that finding back.
    pub had_finding_when_dropped: bool,
    pub is_removed: bool,
    /// Whether the power was cut since the last stored attestation.
    pub was_power_cycled: bool,
    /// Whether anything else since that attestation may have rebooted the device.
    pub may_have_rebooted: bool,
    /// Whether a job has run since that attestation.
    pub has_had_job: bool,
    /// How often each job has had its effect, by its name.
    pub effects: BTreeMap<u64, usize>,
    /// The names and numbers of the jobs that have ended.
    pub ended_jobs: BTreeSet<(u64, i64)>,
}

/// What has been ended or withdrawn, in the whole fleet.
#[derive(Default)]
pub struct Ended {
    keys: BTreeSet<KeyDigest>,
    secrets: BTreeSet<Vec<u8>>,
    /// The release of each aborted roll-out, and the second in which it started.
    aborted: BTreeSet<(String, i64)>,
    retired: BTreeSet<String>,
}

impl Snapshot {
    pub fn read(view: &View) -> Result<Self> {
        let status = view.fleet_status(&Filter::default())?;
        assert!(status.key_storage != KeyStorage::Clear, "5: the keys are in the clear by default");
        let verdicts: HashMap<_, _> =
            status.devices.into_iter().map(|d| (d.id, d.verdict)).collect();
        let numbers = view.store.device_numbers()?;
        let mut jobs = view.store.jobs(&numbers)?;
        let mut keys = view.store.keys(&numbers)?;
        let mut secrets = view.store.secrets(&numbers)?;
        let retired = view.policy()?.releases.values().filter(|release| release.retired.is_some());
        let mut snapshot = Self {
            rollout: view.store.rollouts()?.pop(),
            known: view.policy()?.releases.values().map(|release| release.id.clone()).collect(),
            retired: retired.map(|release| release.id.clone()).collect(),
            ..Self::default()
        };
        for state in view.store.devices(&numbers)? {
            let place: usize = state.id[1..].parse()?;
            let secret = secrets.remove(&state.number).and_then(|mut own| own.pop());
            snapshot.rows[place] = Some(Row {
                job: jobs.remove(&state.number),
                verdict: verdicts[&state.id],
                key: keys.remove(&state.number).map(|key| key_digest(key.unwrap().expose())),
                secret: secret.map(|kept| (kept.secret.unwrap().expose().to_vec(), kept.is_held)),
                state,
            });
        }
        Ok(snapshot)
    }
}

impl History {
    /// Reads the store and checks it. Also notes what the step has ended, unless it was a restore.
    pub fn check(&mut self, was_restore: bool) {
        let now = self.host.fleet().read(Snapshot::read).unwrap();
        let before = std::mem::replace(&mut self.stored, now);
        if !was_restore {
            self.note_endings(&before);
        }
        for place in 0..DEVICES {
            let truth = &mut self.truths[place];
            let has_findings = |row: &Row| !row.state.findings.is_empty();
            truth.has_finding |= was_restore
                && truth.had_finding_when_dropped
                && self.stored.rows[place].as_ref().is_some_and(has_findings);
            self.check_device(place);
        }
        let Some(rollout) = &self.stored.rollout else { return };
        if self.ended.aborted.contains(&(rollout.release.clone(), rollout.started.seconds())) {
            let is_still_stopped = rollout.state == RolloutState::Aborted
                || (self.has_lost_ledger
                    && (!was_restore || rollout.state != RolloutState::Running));
            assert!(is_still_stopped, "4: an aborted roll-out is {:?}", rollout.state);
        }
    }

    fn note_endings(&mut self, before: &Snapshot) {
        for (place, then) in before.rows.iter().enumerate() {
            let Some(then) = then else { continue };
            let now = self.stored.rows[place].as_ref();
            if now.is_some_and(|now| now.key != then.key) {
                self.ended.keys.extend(then.key);
            }
            let value = |row: &Row| row.secret.clone().map(|(value, _)| value);
            if now.and_then(value) != value(then) {
                self.ended.secrets.extend(value(then));
            }
            let truth = &mut self.truths[place];
            truth.is_removed = now.is_none();
            let job = now.and_then(|now| now.job.as_ref());
            let ended = job.filter(|job| !job.is_pending());
            truth.ended_jobs.extend(ended.map(|job| (job.attempt(), job.number)));
        }
        if let Some(rollout) =
            self.stored.rollout.as_ref().filter(|r| r.state == RolloutState::Aborted)
        {
            self.ended.aborted.insert((rollout.release.clone(), rollout.started.seconds()));
        }
        self.ended.retired.extend(self.stored.retired.iter().cloned());
    }

    fn check_device(&mut self, place: usize) {
        let Some(row) = &self.stored.rows[place] else { return };
        let truth = &self.truths[place];
        let state = &row.state;
        if row.verdict == FleetVerdict::Trusted {
            let passed = truth.passed.expect("1: it is trusted, and its last attempt did not pass");
            assert_eq!(Some(passed.run), self.host.run(), "1: a stopped watcher's evidence counts");
            assert!(time::true_ms() - passed.at_ms < EXPIRY_MS, "1: old evidence counts");
            assert!(!truth.has_finding, "3: it is trusted, and nobody has seen its finding");
            let is_retired = self.ended.retired.contains(passed.release);
            assert!(!is_retired || self.has_lost_ledger, "4: a retired release is trusted");
        }
        if !self.has_lost_ledger {
            assert!(!truth.has_finding || !state.findings.is_empty(), "3: a finding is lost");
            assert!(truth.has_finding || state.findings.is_empty(), "4: a finding has come back");
            assert!(!truth.is_removed, "4: a removed device has come back");
        }
        let is_spent = row.key.is_some_and(|key| self.ended.keys.contains(&key));
        assert!(!is_spent, "4: a spent key is back");
        if let Some((value, false)) = &row.secret {
            let is_withdrawn = self.ended.secrets.contains(value);
            assert!(!is_withdrawn, "4: a withdrawn secret would be delivered");
        }
        if let Some(job) = row.job.as_ref().filter(|job| job.is_pending()) {
            // A backup that is copied by hand may have an update that its roll-out still wants.
            let is_wanted = self.stored.rollout.as_ref().is_some_and(|rollout| {
                !rollout.is_over() && rollout.busy.get(&state.number) == Some(&job.number)
            });
            let has_ended = truth.ended_jobs.contains(&(job.attempt(), job.number));
            assert!(!has_ended || is_wanted, "4: a finished job is pending: {job:?}");
        }
        if place < HONEST {
            let is_condemned =
                !state.findings.is_empty() || state.observations.cause == Cause::ChangedMemory;
            assert!(!is_condemned, "6: an honest device is condemned: {state:#?}");
        }
        *self.seen.entry(row.verdict.to_string()).or_default() += 1;
    }

    /// Checks that no key and no secret is in the clear in this file.
    pub fn check_file(&self, name: &str) {
        let bytes = std::fs::read(self.host.path(name)).unwrap();
        let text = bytes.iter().map(|byte| char::from(*byte)).collect::<String>();
        for device in &self.devices {
            let key = String::from_iter(device.key.expose().iter().map(|byte| char::from(*byte)));
            assert!(!text.contains(&key), "5: {name} has a key in the clear");
        }
        assert!(!text.contains(super::SECRET), "5: {name} has a secret in the clear");
    }
}
