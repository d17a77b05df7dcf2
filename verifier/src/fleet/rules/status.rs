//! From what is stored to what the user sees. Every reader works it out afresh.

use std::collections::BTreeMap;

use super::verdict::{Age, age, cause, reason};
use crate::fleet::model::{
    Assignee, DeviceState, DeviceStatus, Filter, FleetStatus, FleetVerdict, Moment, Policy,
    Release, ReleaseStatus, Rollout, Watching,
};
use crate::text;

/// A device's status at some moment.
pub fn device_status(device: DeviceState, policy: &Policy, moment: Moment) -> DeviceStatus {
    let age = age(&device, moment);
    let fresh = device.last_attempt.filter(|_| age == Age::Fresh);
    let expires_in_ms = fresh.map(|attempt| attempt.expires_ms - moment.now.uptime_ms);
    DeviceStatus { expires_in_ms, ..at_age(device, policy, age) }
}

pub(super) fn at_age(device: DeviceState, policy: &Policy, age: Age) -> DeviceStatus {
    let (cause, reason) = (cause(&device, policy, age), reason(&device, policy, age));
    // The release that was assigned last is the one being rolled out.
    let target = policy.assigned(device.number, &device.group).max();
    let target = target.map(|assignment| policy.name_of(&assignment.release));
    let DeviceState { evidence, last_attempt, .. } = device;
    let running = evidence.release.as_ref().and_then(|id| policy.release(id));
    let unmeasured_code = running.map_or(Vec::new(), |release| release.unmeasured_code.clone());
    let reached_at = evidence.reached_at.map(|address| address.to_string());
    DeviceStatus {
        id: device.id,
        group: device.group,
        verdict: cause.verdict(),
        cause,
        reason: match text::unmeasured_code(&unmeasured_code) {
            Some(warning) => format!("{reason}; {warning}"),
            None => reason,
        },
        release: evidence.release.map(|id| policy.name_of(&id)),
        target,
        platform: device.platform.text().into(),
        address: reached_at.or_else(|| device.address.map(|address| address.to_string())),
        generation: device.generation,
        revoked: device.revoked,
        last_attempt: last_attempt.map(|attempt| attempt.began),
        last_trusted: last_attempt.and_then(|attempt| attempt.trusted),
        last_full_pass: last_attempt.and_then(|attempt| attempt.full_pass),
        expires_in_ms: None,
        boot_count: evidence.boot_count,
        crashes: evidence.crashes,
        differences: evidence.differences,
        findings: device.findings,
        not_measured: running.map(|release| release.not_measured.clone()).unwrap_or_default(),
        unmeasured_code,
    }
}

/// The status of all `devices`, which lists those that `filter` admits.
///
/// One whose id is the very text sought comes first, then those with findings, then the most pressing.
pub fn fleet_status(
    devices: Vec<DeviceState>,
    policy: &Policy,
    moment: Moment,
    filter: &Filter,
    alerts_waiting: i64,
) -> FleetStatus {
    let mut devices: Vec<_> =
        devices.into_iter().map(|device| device_status(device, policy, moment)).collect();
    let with = |verdict: FleetVerdict| devices.iter().filter(move |d| d.verdict == verdict);
    let mut fleet = FleetStatus {
        time: moment.now.calendar,
        watching: moment.watching != Watching::Stopped,
        recording: matches!(moment.watching, Watching::Recording(_)),
        counts: FleetVerdict::ALL.map(|verdict| (verdict, with(verdict).count())).into(),
        rollouts: rollouts(&devices),
        alerts_waiting,
        with_findings: devices.iter().filter(|device| !device.findings.is_empty()).count(),
        trust_lasts_ms: with(FleetVerdict::Trusted).filter_map(|d| d.expires_in_ms).min(),
        matching: 0,
        devices: Vec::new(),
    };
    devices.retain(|device| filter.admits(device));
    let sought = filter.search.as_deref().unwrap_or_default().trim();
    let rank =
        |d: &DeviceStatus| (!d.id.eq_ignore_ascii_case(sought), d.findings.is_empty(), d.verdict);
    devices.sort_unstable_by(|a, b| (rank(a), &a.id).cmp(&(rank(b), &b.id)));
    (fleet.matching, fleet.devices) = (devices.len(), devices);
    fleet
}

fn rollouts(devices: &[DeviceStatus]) -> Vec<Rollout> {
    let mut rollouts = BTreeMap::new();
    for device in devices.iter().filter(|device| !device.revoked) {
        let Some(target) = &device.target else { continue };
        let rollout = rollouts.entry((&device.group, target)).or_insert_with(|| Rollout {
            group: device.group.clone(),
            release: target.clone(),
            devices: 0,
            done: 0,
        });
        rollout.devices += 1;
        rollout.done += usize::from(!device.is_straggler());
    }
    rollouts.into_values().collect()
}

/// Whom a release is assigned to, and how many of all `devices` run it.
pub fn release_status(
    release: &Release,
    policy: &Policy,
    devices: &[DeviceState],
) -> ReleaseStatus {
    let has_it = |assignee: Assignee| {
        policy
            .assignments
            .get(&assignee)
            .is_some_and(|all| all.iter().any(|a| a.release == release.id))
    };
    let groups = policy.groups.iter().filter(|group| has_it(Assignee::Group(group.to_string())));
    let assigned = devices.iter().filter(|device| has_it(Assignee::Device(device.number)));
    let running = devices.iter().filter(|d| d.evidence.release.as_ref() == Some(&release.id));
    let mut status = ReleaseStatus {
        release: release.clone(),
        groups: groups.cloned().collect(),
        devices: assigned.map(|device| device.id.clone()).collect(),
        running: running.count() as i64,
    };
    status.groups.sort();
    status.devices.sort_by_cached_key(|id| id.to_ascii_lowercase());
    status
}
