//! Decides which alert is posted next.
//!
//! Findings have a lane to themselves, so that no other alert can hold one up. One device's
//! verdicts still arrive in order, because a finding supersedes the verdicts that wait before it.

use std::collections::HashSet;

use crate::model::{AlertKind, Cause, DeviceState, StoredAlert};

/// A queue of alerts that are posted one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Findings,
    Others,
}

/// What to do with an alert whose turn has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Post,
    /// Keep the alert waiting, and decide again later.
    Hold,
    /// Never post the alert, because it is out of date.
    Supersede,
}

/// Returns whether the `posted` alert makes one that is still `waiting` needless.
pub fn supersedes(posted: &StoredAlert, waiting: &StoredAlert) -> bool {
    posted.kind == AlertKind::Finding
        && (waiting.kind != AlertKind::Finding && !waiting.kind.is_incident())
        && (waiting.device == posted.device && waiting.number < posted.number)
}

/// Returns the alerts that are next in a lane. `waiting` must be sorted, oldest first.
pub fn due(mut waiting: Vec<StoredAlert>, lane: Lane) -> Vec<StoredAlert> {
    let is_finding = |alert: &StoredAlert| alert.kind == AlertKind::Finding;
    let mut devices = HashSet::new();
    waiting.retain(|alert| match lane {
        Lane::Findings => is_finding(alert) && devices.insert(alert.device),
        // Reboots wait for others to join them, and must not hold up their devices' verdicts.
        Lane::Others if alert.kind == AlertKind::Reboot => true,
        Lane::Others => devices.insert(alert.device) && !is_finding(alert),
    });
    waiting
}

/// Decides what to do with an alert whose turn has come. `device` is the alert's device with its
/// present cause, or `None` if the device was removed.
pub fn disposition(
    kind: AlertKind,
    device: Option<(&DeviceState, Cause)>,
    findings_wait: bool,
) -> Disposition {
    match (kind, device) {
        (AlertKind::Outage, _) if findings_wait => Disposition::Hold,
        // An alert may have waited for hours, so it says `trusted` only if that is still true.
        (AlertKind::Trusted | AlertKind::Recovery, device) => match device {
            Some((_, Cause::Matches)) => Disposition::Post,
            Some((device, _)) if device.announced == Some(Cause::Matches) => Disposition::Hold,
            _ => Disposition::Supersede,
        },
        _ => Disposition::Post,
    }
}
