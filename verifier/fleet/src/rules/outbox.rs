//! Which alert is posted next.
//!
//! Findings have a lane to themselves, so that no other alert can hold one up. One device's verdicts
//! still arrive in order, because a finding supersedes those that wait before it.

use std::collections::HashSet;

use crate::model::{AlertKind, Cause, DeviceState, StoredAlert};

/// Alerts that are posted one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The findings.
    Findings,
    /// All the rest.
    Others,
}

/// What to do with an alert whose turn has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Post it.
    Post,
    /// Ask again later.
    Hold,
    /// Never post it.
    Supersede,
}

/// Whether posting an alert makes one that is still `waiting` needless.
pub fn supersedes(posted: &StoredAlert, waiting: &StoredAlert) -> bool {
    posted.kind == AlertKind::Finding
        && (waiting.kind != AlertKind::Finding && !waiting.kind.is_incident())
        && (waiting.device == posted.device && waiting.number < posted.number)
}

/// Of the `waiting` alerts, from the oldest on, those whose turn it is in a lane.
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

/// `device` is the alert's, with the cause that it has now, unless it was removed.
pub fn fate(kind: AlertKind, device: Option<(&DeviceState, Cause)>, findings_wait: bool) -> Fate {
    match (kind, device) {
        (AlertKind::Outage, _) if findings_wait => Fate::Hold,
        // An alert may have waited for hours, and says `trusted` only while that is still so.
        (AlertKind::Trusted | AlertKind::Recovery, device) => match device {
            Some((_, Cause::Matches)) => Fate::Post,
            Some((device, _)) if device.announced == Some(Cause::Matches) => Fate::Hold,
            _ => Fate::Supersede,
        },
        _ => Fate::Post,
    }
}
