//! From a device's state to the cause of its verdict.

use crate::fleet::model::{Cause, DeviceState, Policy};

/// How old a device's latest attestation is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Fresh,
    Expired,
    /// No watcher is running, or the one that is did not make it.
    Orphaned,
}

/// A device's cause, and a sentence about it.
pub fn judge(device: &DeviceState, policy: &Policy, age: Age) -> (Cause, String) {
    let latest = judge_evidence(device, policy, age);
    let is_open = |cause: &Cause| device.findings.iter().any(|finding| finding.cause == *cause);
    match [Cause::ChangedMemory, Cause::RestoredWrite].into_iter().find(is_open) {
        Some(open) if open == latest.0 => latest,
        Some(open @ Cause::ChangedMemory) => {
            (open, format!("changed memory is not yet acknowledged; now {}", latest.1))
        }
        Some(open) if !matches!(latest.0, Cause::ChangedMemory | Cause::Revoked) => {
            (open, format!("a restored write is not yet acknowledged; now {}", latest.1))
        }
        _ => latest,
    }
}

/// The same, leaving open findings aside.
fn judge_evidence(device: &DeviceState, policy: &Policy, age: Age) -> (Cause, String) {
    let evidence = &device.evidence;
    let id = evidence.release.as_deref().unwrap_or_default();
    let release = policy.name_of(id);
    let cause = match (evidence.cause, age) {
        _ if device.revoked => Cause::Revoked,
        (Cause::Matches, Age::Fresh) => judge_release(device, policy, id),
        (cause @ (Cause::ChangedMemory | Cause::NotYetAttested), _) | (cause, Age::Fresh) => cause,
        _ => Cause::Expired,
    };
    let reason = match cause {
        Cause::Matches => format!("its memory matches release {release}"),
        Cause::ChangedMemory => format!("its memory differs from release {release}"),
        Cause::UnknownRelease => {
            format!("it runs release {id}, which the fleet had not been given")
        }
        Cause::RetiredRelease => format!("it runs release {release}, which is retired"),
        Cause::UnassignedRelease => {
            format!("it runs release {release}, which is not assigned to it")
        }
        Cause::Revoked => "its key is revoked".into(),
        Cause::NotYetAttested => "it has not been attested with this key yet".into(),
        Cause::Expired if age == Age::Expired => "its last verdict has expired".into(),
        Cause::Expired => "its last verdict is from a watcher that has stopped".into(),
        _ => evidence.reason.clone(),
    };
    (cause, reason)
}

/// The cause for a device whose memory matches the release with this id.
fn judge_release(device: &DeviceState, policy: &Policy, id: &str) -> Cause {
    match policy.release(id) {
        None => Cause::UnknownRelease,
        Some(release) if release.retired.is_some() => Cause::RetiredRelease,
        Some(_) if policy.allows(device.number, &device.group, id) => Cause::Matches,
        Some(_) => Cause::UnassignedRelease,
    }
}
