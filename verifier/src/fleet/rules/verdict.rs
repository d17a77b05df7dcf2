//! From a device's state to the cause of its verdict.

use crate::fleet::model::{Cause, DeviceState, Moment, Policy, Watching};

/// How far a device's latest attestation can be relied on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Fresh,
    Expired,
    /// No watcher is running.
    Unwatched,
    /// The watcher that is running did not make it.
    Inherited,
    /// The watcher may know of a later one that it cannot store.
    Unrecorded,
}

pub fn age(device: &DeviceState, Moment { now, watching }: Moment) -> Age {
    match (watching, device.last_attempt) {
        (Watching::Stopped, _) => Age::Unwatched,
        (Watching::Behind, _) => Age::Unrecorded,
        (Watching::Recording(run), Some(attempt)) if attempt.run == run => {
            if now.uptime_ms < attempt.expires_ms { Age::Fresh } else { Age::Expired }
        }
        _ => Age::Inherited,
    }
}

/// The cause of a device's verdict at some moment.
pub fn cause_at(device: &DeviceState, policy: &Policy, moment: Moment) -> Cause {
    cause(device, policy, age(device, moment))
}

pub fn cause(device: &DeviceState, policy: &Policy, age: Age) -> Cause {
    let latest = cause_of_evidence(device, policy, age);
    let is_open = |cause: Cause| device.findings.iter().any(|finding| finding.cause == cause);
    match latest {
        _ if is_open(Cause::ChangedMemory) => Cause::ChangedMemory,
        Cause::ChangedMemory | Cause::Revoked => latest,
        _ if is_open(Cause::RestoredWrite) => Cause::RestoredWrite,
        _ => latest,
    }
}

/// The same, leaving open findings aside.
fn cause_of_evidence(device: &DeviceState, policy: &Policy, age: Age) -> Cause {
    let id = device.evidence.release.as_deref().unwrap_or_default();
    match (device.evidence.cause, age) {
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

/// The cause as a sentence.
pub fn reason(device: &DeviceState, policy: &Policy, age: Age) -> String {
    let id = device.evidence.release.as_deref().unwrap_or_default();
    let (release, latest) = (policy.name_of(id), cause_of_evidence(device, policy, age));
    let now = match (latest, age) {
        (Cause::Matches, _) => format!("its memory matches release {release}"),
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
        _ => device.evidence.reason.clone(),
    };
    match cause(device, policy, age) {
        cause if cause == latest => now,
        Cause::ChangedMemory => format!("changed memory is not yet acknowledged; now {now}"),
        _ => format!("a restored write is not yet acknowledged; now {now}"),
    }
}
