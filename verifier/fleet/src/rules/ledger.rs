//! Which of the ledger's changes a restore replays, and what they do to a device.

use std::collections::HashSet;

use super::transition::Transition;
use crate::model::{Change, EventKind, Job};
use hydra_verifier_core::WriteCursor;
use hydra_verifier_core::recovery::Outcome;

/// Leaves out each change that a later one has overtaken, such as a retirement that was undone.
pub fn still_in_force(mut changes: Vec<&Change>) -> Vec<&Change> {
    let mut later = HashSet::new();
    changes.reverse();
    changes.retain(|change| match change {
        Change::Acknowledged { device, .. } => later.insert(format!("ack {device}")),
        Change::Found { device, .. } => {
            !later.contains(&format!("ack {device}")) && later.insert(format!("found {device}"))
        }
        Change::Job { device, .. } => later.insert(format!("job {device}")),
        Change::Retirement { release, .. } => later.insert(format!("release {release}")),
        Change::Assignment { release, assignee, .. } => {
            later.insert(format!("assignment {release} {assignee:?}"))
        }
        _ => true,
    });
    changes.reverse();
    changes
}

impl Transition {
    /// Repeats an acknowledgement that was made after the backup.
    pub fn replay_acknowledgement(&mut self, cursor: Option<&WriteCursor>) {
        if !self.device.findings.is_empty() {
            self.acknowledge("it was acknowledged after the backup that the fleet went back to");
        }
        // With the backup's cursor, the device would report the acknowledged writes again.
        self.cursor = cursor.cloned();
    }

    /// Adopts a job from after the backup, and fits its times and counters to the restored fleet.
    pub fn replay_job(&mut self, job: &mut Job) {
        let now_ms = self.moment.watched_ms;
        job.last_automatic_ms = job.last_automatic_ms.map(|ms| ms.min(now_ms));
        self.recheck();
        job.rechecks_at_end = self.device.rechecks;
        if let Some((_, Outcome { effect, reason, .. })) = &job.end {
            let name = job.work.name();
            self.log(EventKind::Command, format!("{name}: {effect}, after the backup: {reason}"));
        }
    }
}
