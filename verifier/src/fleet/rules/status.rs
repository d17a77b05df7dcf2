//! From what is stored to what the user sees. Every reader works it out afresh.

use std::collections::BTreeMap;

use super::verdict::{Age, judge};
use crate::fleet::model::{
    Assignee, DeviceState, DeviceStatus, Filter, FleetStatus, FleetVerdict, Now, Policy, Release,
    ReleaseStatus, Rollout,
};
use crate::text;

/// A device's status at `now`. `run` is that of the watcher, if one is running.
pub fn device_status(
    device: DeviceState,
    policy: &Policy,
    run: Option<i64>,
    now: Now,
) -> DeviceStatus {
    let attempt = device.last_attempt.filter(|attempt| Some(attempt.run) == run);
    let left_ms = attempt.map(|attempt| attempt.expires_ms - now.uptime_ms);
    let age = match left_ms {
        None => Age::Orphaned,
        Some(..=0) => Age::Expired,
        Some(_) => Age::Fresh,
    };
    DeviceStatus { expires_in_ms: left_ms.filter(|left| *left > 0), ..at_age(device, policy, age) }
}

pub(super) fn at_age(device: DeviceState, policy: &Policy, age: Age) -> DeviceStatus {
    let (cause, reason) = judge(&device, policy, age);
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
        unmeasured_code,
    }
}

/// The status of all `devices`, which lists those that `filter` admits, the most pressing first.
pub fn fleet_status(
    devices: Vec<DeviceState>,
    policy: &Policy,
    run: Option<i64>,
    now: Now,
    filter: &Filter,
    alerts_waiting: i64,
) -> FleetStatus {
    let mut devices: Vec<_> =
        devices.into_iter().map(|device| device_status(device, policy, run, now)).collect();
    let count = |verdict: FleetVerdict| devices.iter().filter(|d| d.verdict == verdict).count();
    let counts = FleetVerdict::ALL.map(|verdict| (verdict, count(verdict))).into();
    let rollouts = rollouts(&devices);
    devices.retain(|device| filter.admits(device));
    devices.sort_by(|a, b| (a.verdict, &a.id).cmp(&(b.verdict, &b.id)));
    let (time, watching, matching) = (now.calendar, run.is_some(), devices.len());
    FleetStatus { time, watching, counts, rollouts, alerts_waiting, matching, devices }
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
        rollout.done +=
            usize::from(device.verdict == FleetVerdict::Trusted && device.release == device.target);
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
