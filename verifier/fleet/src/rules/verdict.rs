//! Works out the cause of a device's verdict from its state, the policy and the moment.

use super::findings::are_anomalies;
use crate::model::{Cause, DeviceState, Moment, Policy, Validity, WatcherState};

/// How far a device's latest attestation can be relied on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Age {
    Fresh,
    Expired,
    Unwatched,
    /// The attempt is missing, or is from a watcher that is no longer recording.
    Inherited,
    /// The device's watcher may know of a later attempt that it cannot store.
    Unrecorded,
}

pub fn age(device: &DeviceState, moment: &Moment) -> Age {
    let own = device.last_attempt.map_or(Age::Inherited, |last| own_age(&last.validity, moment));
    age_under(moment.owner(device.number, device.claimed_by), own)
}

/// Returns an attempt's age, whoever owns the device now. An attempt from the future counts as
/// expired, because a clock was set back.
pub fn own_age(&Validity { run, began_ms, expires_ms }: &Validity, moment: &Moment) -> Age {
    match moment.watcher(run).is_some_and(WatcherState::is_recording) {
        true if (began_ms..expires_ms).contains(&moment.now.steady_ms) => Age::Fresh,
        true => Age::Expired,
        false => Age::Inherited,
    }
}

/// Returns an attempt's `own` age, unless the device's owner is dead or cannot record.
pub fn age_under(owner: Option<&WatcherState>, own: Age) -> Age {
    match owner.filter(|owner| owner.is_alive) {
        None => Age::Unwatched,
        Some(owner) if owner.is_vouching => own,
        Some(_) => Age::Unrecorded,
    }
}

pub fn cause_at(device: &DeviceState, policy: &Policy, moment: &Moment) -> Cause {
    cause(device, policy, age(device, moment))
}

/// Returns the cause of a device's verdict. An open finding overrides a better observation.
pub fn cause(device: &DeviceState, policy: &Policy, age: Age) -> Cause {
    let latest = cause_without_findings(device, policy, age);
    let is_open = |cause: Cause| device.findings.iter().any(|finding| finding.cause == cause);
    match latest {
        _ if is_open(Cause::ChangedMemory) => Cause::ChangedMemory,
        Cause::ChangedMemory | Cause::Revoked => latest,
        _ if is_open(Cause::RestoredWrite) => Cause::RestoredWrite,
        _ => latest,
    }
}

fn cause_without_findings(device: &DeviceState, policy: &Policy, age: Age) -> Cause {
    let id = device.observations.release.as_deref().unwrap_or_default();
    match (device.observations.cause, age) {
        _ if device.revoked => Cause::Revoked,
        (Cause::Matches, Age::Fresh) => match policy.release(id) {
            None => Cause::UnknownRelease,
            Some(release) if release.retired.is_some() => Cause::RetiredRelease,
            Some(_) if policy.allows(device.number, &device.group, id) => Cause::Matches,
            Some(_) => Cause::UnassignedRelease,
        },
        // Silence lasts until a watcher hears otherwise.
        (Cause::NoAnswer, Age::Expired | Age::Inherited) => Cause::NoAnswer,
        (cause @ (Cause::ChangedMemory | Cause::NotYetAttested), _) | (cause, Age::Fresh) => cause,
        _ => Cause::Expired,
    }
}

/// Returns the cause as a sentence.
pub fn reason(device: &DeviceState, policy: &Policy, age: Age) -> String {
    let id = device.observations.release.as_deref().unwrap_or_default();
    let release = policy.name_of(id);
    let latest = cause_without_findings(device, policy, age);
    let now = match (latest, age) {
        (Cause::Matches, _) => format!("its memory matches release {release}"),
        (Cause::ChangedMemory, _) if are_anomalies(&device.observations.differences) => {
            device.observations.reason.clone()
        }
        (Cause::ChangedMemory, _) => format!("its memory differs from release {release}"),
        (Cause::UnknownRelease, _) => {
            format!("it runs release {id}, which the fleet had not been given")
        }
        (Cause::RetiredRelease, _) => format!("it runs release {release}, which is retired"),
        (Cause::UnassignedRelease, _) => {
            format!("it runs release {release}, which is not assigned to it")
        }
        (Cause::DamagedRelease, _) => {
            format!("the fleet's copy of release {release} is damaged; `reference add` repairs it")
        }
        (Cause::Revoked, _) => "its key is revoked".into(),
        (Cause::NotYetAttested, _) => "it has not been attested with this key yet".into(),
        (Cause::Expired, Age::Expired) => "its last verdict has expired".into(),
        (Cause::Expired, Age::Unrecorded) => "the watcher cannot record what it finds".into(),
        (Cause::Expired, _) => "its last verdict is from a watcher that has stopped".into(),
        _ => device.observations.reason.clone(),
    };
    match cause(device, policy, age) {
        cause if cause == latest => now,
        Cause::ChangedMemory if device.findings.iter().any(|open| are_anomalies(&open.pages)) => {
            format!("an anomaly is not yet acknowledged; now {now}")
        }
        Cause::ChangedMemory => format!("changed memory is not yet acknowledged; now {now}"),
        _ => format!("a restored write is not yet acknowledged; now {now}"),
    }
}
