//! An index in memory with a small entry for every device, for counting and searching a fleet.
//!
//! Most devices of a fleet are alike but for their ids. So a verdict is worked out once for each
//! kind of device, by the same rules as for a single device.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::status::at_age;
use super::verdict::{Age, age_under, own_age};
use crate::model::{
    Assignee, Cause, DeviceState, DeviceStatus, Filter, FleetStatus, FleetVerdict, KeyStorage,
    Moment, Observations, OpenFinding, Policy, Release, ReleaseStatus, Rollout, Time, Validity,
    WatcherCondition, WatcherState, WatcherStatus,
};
use hydra_verifier_core::Platform;
use hydra_verifier_core::text::or_dash;

/// How far ahead a survey checks whether a trusted verdict will expire.
pub const HORIZON_MS: i64 = 15_000;

/// All devices, each as it was at its last [`put`](Self::put).
#[derive(Default)]
pub struct DeviceIndex {
    by_id: BTreeMap<Box<str>, Entry>,
    kinds: HashSet<Arc<Kind>>,
}

struct Entry {
    number: i64,
    claimed_by: Option<i64>,
    has_attempt: bool,
    newest_finding: Time,
    has_stopped_domain: bool,
    own_text: Box<str>,
    kind: Arc<Kind>,
}

/// What a verdict and its reason depend on, besides the policy and the last attempt's age.
#[derive(PartialEq, Eq, Hash)]
struct Kind {
    group: String,
    revoked: bool,
    cause: Cause,
    reason: String,
    release: Option<String>,
    findings: Vec<Cause>,
    has_hardware_faults: bool,
}

/// The devices of one kind that have the same age and the same releases assigned.
struct Class {
    status: DeviceStatus,
    devices: usize,
    /// Whether the class meets the filter's conditions, apart from the search.
    is_admitted: bool,
    /// Whether the search matches text that the whole class shares.
    is_found: bool,
}

impl Kind {
    /// Returns a stand-in device of this kind, to which the rules can be applied.
    fn example(&self, number: i64) -> DeviceState {
        let mut device = DeviceState::new(String::new(), self.group.clone(), Platform::Sel4, 1);
        device.number = number;
        device.revoked = self.revoked;
        device.observations = Observations {
            cause: self.cause,
            reason: self.reason.clone(),
            release: self.release.clone(),
            hardware_faults: self.has_hardware_faults.then(Box::default),
            ..Observations::default()
        };
        let finding = |&cause: &Cause| OpenFinding { cause, ..OpenFinding::default() };
        device.findings = self.findings.iter().map(finding).collect();
        device
    }
}

impl DeviceIndex {
    pub fn put(&mut self, device: DeviceState) {
        let own_text = Filter::own_text(&device.id, &or_dash(&device.shown_address())).into();
        let Observations { cause, reason, release, hardware_faults, .. } = device.observations;
        let kind = Kind {
            group: device.group,
            revoked: device.revoked,
            cause,
            reason,
            release,
            findings: device.findings.iter().map(|finding| finding.cause).collect(),
            has_hardware_faults: hardware_faults.is_some(),
        };
        let kind = self.kinds.get(&kind).cloned().unwrap_or_else(|| Arc::new(kind));
        self.kinds.insert(kind.clone());
        let entry = Entry {
            number: device.number,
            claimed_by: device.claimed_by,
            has_attempt: device.last_attempt.is_some(),
            newest_finding: device.findings.last().map(|finding| finding.since).unwrap_or_default(),
            has_stopped_domain: hardware_faults.is_some_and(|faults| faults.has_stopped()),
            own_text,
            kind,
        };
        self.by_id.insert(device.id.into(), entry);
    }

    /// Keeps only the devices with these numbers, which must be sorted.
    pub fn retain(&mut self, numbers: &[i64]) {
        self.by_id.retain(|_, entry| numbers.binary_search(&entry.number).is_ok());
    }

    /// Forgets the kinds that no device has any more.
    pub fn tidy(&mut self) {
        self.kinds.retain(|kind| Arc::strong_count(kind) > 1);
    }

    /// Returns the fleet's status without its list of devices, and the numbers of the devices that
    /// `filter` admits.
    ///
    /// A device whose id equals the search text comes first, then devices with findings, then the
    /// most urgent verdicts. `doubtful` must have every last attempt that may not be fresh from now
    /// until [`HORIZON_MS`] ahead. All other attempts are taken to be fresh.
    pub fn survey(
        &self,
        policy: &Policy,
        moment: &Moment,
        doubtful: &HashMap<i64, Validity>,
        filter: &Filter,
    ) -> (FleetStatus, Vec<i64>) {
        let search = filter.search_text();
        let mut classes = HashMap::default();
        let mut shares = BTreeMap::new();
        let mut matching = Vec::new();
        let mut newest_findings = Vec::new();
        let mut lasts_ms = HORIZON_MS;
        for (id, entry) in &self.by_id {
            let owner = moment.owner(entry.number, entry.claimed_by);
            let validity = doubtful.get(&entry.number);
            let unless_doubtful = if entry.has_attempt { Age::Fresh } else { Age::Inherited };
            let age = age_under(owner, validity.map_or(unless_doubtful, |v| own_age(v, moment)));
            let key = (Arc::as_ptr(&entry.kind), age, entry.own_releases(policy));
            let class = classes.entry(key).or_insert_with(|| {
                let status = at_age(entry.kind.example(entry.number), policy, age);
                let is_admitted = filter.admits_without_search(&status);
                let is_found = filter.finds_in_shared_text(&status);
                Class { status, devices: 0, is_admitted, is_found }
            });
            class.devices += 1;
            *shares.entry(owner.map(|owner| owner.run)).or_default() +=
                usize::from(!entry.kind.revoked);
            let verdict = class.status.verdict;
            let is_clear = entry.kind.findings.is_empty();
            if let Some(validity) = validity.filter(|_| verdict == FleetVerdict::Trusted) {
                lasts_ms = lasts_ms.min(validity.expires_ms - moment.now.steady_ms);
            }
            if class.is_admitted && (class.is_found || entry.own_text.contains(&search)) {
                let rank = (!id.eq_ignore_ascii_case(&search), is_clear, verdict);
                matching.push((rank, entry.number));
                newest_findings.extend((!is_clear).then_some((entry.newest_finding, entry.number)));
            }
        }
        matching.sort_by_key(|(rank, _)| *rank);
        newest_findings.sort_by_key(|(since, _)| Reverse(*since));

        let sum = |each: &dyn Fn(&DeviceStatus) -> usize| -> usize {
            classes.values().map(|class| class.devices * each(&class.status)).sum()
        };
        let counts: BTreeMap<_, _> = FleetVerdict::ALL
            .map(|verdict| (verdict, sum(&|d| (d.verdict == verdict).into())))
            .into();
        let share = |watcher: &WatcherState| shares.get(&Some(watcher.run)).copied().unwrap_or(0);
        // Dead watchers are listed only while a living one could take their devices over.
        let watchers = moment.watchers.iter().filter(|_| moment.is_watched());
        let fleet = FleetStatus {
            time: moment.now.calendar,
            watching: moment.is_watched(),
            recording: moment.is_watched() && moment.alive().all(WatcherState::is_recording),
            watchers: watchers.map(|w| watcher_status(w, share(w), moment)).collect(),
            trust_lasts_ms: (counts[&FleetVerdict::Trusted] > 0).then_some(lasts_ms),
            counts,
            rollouts: rollouts(classes.values()),
            staged_rollouts: Vec::new(),
            alerts_waiting: 0,
            key_storage: KeyStorage::Clear,
            with_findings: sum(&|device| (!device.findings.is_empty()).into()),
            with_hardware_faults: sum(&|device| device.hardware_faults.is_some().into()),
            with_stopped_domains: self.by_id.values().filter(|e| e.has_stopped_domain).count(),
            open_findings: sum(&|device| device.findings.len()),
            newest_findings: newest_findings.into_iter().map(|(_, number)| number).collect(),
            matching: matching.len(),
            devices: Vec::new(),
        };
        (fleet, matching.into_iter().map(|(_, number)| number).collect())
    }

    /// Returns whom a release is assigned to, and how many devices run it.
    pub fn release_status(&self, release: &Release, policy: &Policy) -> ReleaseStatus {
        let has_it = |assignee: Assignee| {
            let all = policy.assignments.get(&assignee);
            all.is_some_and(|all| all.iter().any(|one| one.release == release.id))
        };
        let groups =
            policy.groups.iter().filter(|group| has_it(Assignee::Group(group.to_string())));
        let assigned =
            self.by_id.iter().filter(|(_, entry)| has_it(Assignee::Device(entry.number)));
        let runs_it = |entry: &&Entry| entry.kind.release.as_ref() == Some(&release.id);
        let mut status = ReleaseStatus {
            release: release.clone(),
            groups: groups.cloned().collect(),
            devices: assigned.map(|(id, _)| id.to_string()).collect(),
            running: self.by_id.values().filter(runs_it).count() as i64,
        };
        status.groups.sort();
        status.devices.sort_by_cached_key(|id| id.to_ascii_lowercase());
        status
    }
}

impl Entry {
    /// Returns the device's target and whether it may run its present release. Returns `None` if
    /// the device has no assignments of its own, so that its group decides both.
    fn own_releases<'a>(&self, policy: &'a Policy) -> Option<(Option<&'a str>, bool)> {
        policy.assignments.get(&Assignee::Device(self.number))?;
        let mut target = None;
        let mut is_allowed = false;
        for assignment in policy.assigned(self.number, &self.kind.group) {
            target = target.max(Some(assignment));
            is_allowed |= self.kind.release.as_ref() == Some(&assignment.release);
        }
        Some((target.map(|target| target.release.as_str()), is_allowed))
    }
}

fn watcher_status(watcher: &WatcherState, devices: usize, moment: &Moment) -> WatcherStatus {
    let info = watcher.info.clone();
    WatcherStatus {
        host: info.host,
        process: info.process,
        page: info.page,
        since: info.since,
        state: match (watcher.is_alive, watcher.is_vouching) {
            (true, true) => WatcherCondition::Recording,
            (true, false) => WatcherCondition::Behind,
            (false, _) => WatcherCondition::Gone,
        },
        devices,
        posts_alerts: moment.poster() == Some(watcher),
        without_tls: info.without_tls,
    }
}

/// Counts, for each group and target, how many devices are trusted on that target.
fn rollouts<'a>(classes: impl Iterator<Item = &'a Class>) -> Vec<Rollout> {
    let mut rollouts = BTreeMap::new();
    for Class { status, devices, .. } in classes.filter(|class| !class.status.revoked) {
        let Some(target) = &status.target else { continue };
        let rollout = rollouts.entry((&status.group, target)).or_insert_with(|| Rollout {
            group: status.group.clone(),
            release: target.clone(),
            devices: 0,
            done: 0,
        });
        rollout.devices += devices;
        rollout.done += if status.is_straggler() { 0 } else { *devices };
    }
    rollouts.into_values().collect()
}
