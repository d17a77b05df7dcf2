//! Replays the ledger's changes in a database that has gone back to a backup.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use crate::model::{
    AlertFilter, Assignee, Change, DeviceState, LedgerEntry, NamedAssignee, StagedRollout,
};
use crate::rules::still_in_force;
use crate::transaction::Edit;
use hydra_verifier_core::recovery::{Effect, Outcome};

/// How much a replay has carried over from after the backup, and how much work it has stopped.
#[derive(Default)]
pub struct Replayed {
    /// Devices whose keys were revoked or replaced.
    pub revoked: usize,
    pub removed: usize,
    /// Devices with findings from after the backup.
    pub with_findings: usize,
    /// The ids of the devices that have open findings, and that the backup lacks.
    pub missing_with_findings: BTreeSet<String>,
    pub retired: usize,
    /// Secrets that were removed, erased or replaced.
    pub withdrawn_secrets: usize,
    /// Secrets that are held back, because they may have been withdrawn.
    pub held_secrets: usize,
    /// Whether some of the changes since the backup may be unknown.
    pub has_gap: bool,
    /// Jobs that were pending in the backup, and have been ended.
    pub ended_jobs: usize,
    /// Roll-outs that were running in the backup, and have been paused.
    pub paused_rollouts: usize,
}

impl Edit<'_, '_> {
    /// Adds the `entries` that the ledger lacks, and applies their changes and then the `others`.
    /// Also stops all jobs and roll-outs that the backup shows as under way.
    pub(crate) fn replay(
        &mut self,
        entries: &[LedgerEntry],
        others: &[Change],
    ) -> Result<Replayed> {
        let mut known = self.store.entry_ids()?;
        let mut changes = Vec::new();
        for entry in entries.iter().filter(|entry| known.insert(entry.id.clone())) {
            self.store.add_entry(entry)?;
            changes.push(&entry.change);
        }
        changes.extend(others);

        let mut replayed = Replayed::default();
        let mut spent = BTreeSet::new();
        let mut alert_states = HashMap::new();
        self.store.set_replaying(true);
        for change in still_in_force(changes.clone()) {
            match change {
                Change::KeySpent(digest) => _ = spent.insert(*digest),
                Change::AlertEnded { alert, state } => _ = alert_states.insert(alert, *state),
                _ => self.replay_change(change, &mut replayed)?,
            }
        }
        replayed.revoked = self.replay_revocations(&spent)?;
        for alert in self.alerts(&AlertFilter::waiting())? {
            if let Some(state) = alert_states.get(&alert.id) {
                self.store.set_alert_state(alert.number, *state)?;
            }
        }
        replayed.has_gap = changes.iter().any(|change| matches!(change, Change::Gap));
        if replayed.has_gap {
            replayed.held_secrets = self.store.hold_secrets(true)?;
        }
        self.store.set_replaying(false);
        self.stop_work(&mut replayed).map(|()| replayed)
    }

    fn replay_change(&mut self, change: &Change, replayed: &mut Replayed) -> Result<()> {
        match change {
            Change::DeviceRemoved { device }
            | Change::SecretWithdrawn { device, .. }
            | Change::VaultEnrolled { device, .. }
            | Change::BytesReplaced { device, .. }
            | Change::Found { device, .. }
            | Change::Acknowledged { device, .. }
            | Change::Job { device, .. } => match self.find_device(device)? {
                Some(device) => self.replay_device_change(&device, change, replayed),
                None => {
                    if matches!(change, Change::Found { .. }) {
                        replayed.missing_with_findings.insert(device.clone());
                    }
                    Ok(())
                }
            },
            Change::Retirement { release, since: Some(since) } => {
                if self.policy()?.release(release).is_some_and(|old| old.retired.is_none()) {
                    self.edit_policy(|policy| policy.retire(release, *since))?;
                    replayed.retired += 1;
                }
                Ok(())
            }
            Change::Assignment { release, assignee, is_withdrawn: true } => {
                let assignee = match assignee {
                    NamedAssignee::Group(name) => Some(Assignee::Group(name.clone())),
                    NamedAssignee::Device(id) => {
                        self.find_device(id)?.map(|device| Assignee::Device(device.number))
                    }
                };
                let Some(assignee) = assignee else { return Ok(()) };
                self.edit_policy(|policy| Ok(policy.unassign(release, &assignee))).map(drop)
            }
            Change::RolloutStopped(later) => {
                let is_same = |old: &StagedRollout| {
                    old.group == later.group
                        && old.release == later.release
                        && old.started.seconds() == later.started.seconds()
                };
                let is_known = self.store.rollouts()?.iter().any(is_same);
                if is_known { self.store.set_rollout(later) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    fn replay_device_change(
        &mut self,
        device: &DeviceState,
        change: &Change,
        replayed: &mut Replayed,
    ) -> Result<()> {
        match change {
            Change::DeviceRemoved { .. } => {
                // Only a device without findings can have been removed.
                self.update(device, |device, _| device.replay_acknowledgement(None))?;
                self.store.remove_device(device.number)?;
                // The device's assignments were deleted with it, so the cached policy is stale.
                self.view.cache.policy.take();
                replayed.removed += 1;
            }
            Change::SecretWithdrawn { pd, name, .. } => {
                let had_it =
                    self.forget_secrets(device, |item| item.pd() == pd && item.name() == name)?;
                replayed.withdrawn_secrets += usize::from(had_it);
            }
            Change::VaultEnrolled { vault, .. } => {
                self.replace_vault(device, vault.parse().map_err(anyhow::Error::msg)?)?;
            }
            Change::BytesReplaced { release, part, bytes, .. } => {
                self.store.give_bytes(device.number, part, release, bytes, false)?;
                self.update(device, |transition, _| transition.device.edits += 1)?;
            }
            Change::Found { findings, .. } => {
                let kept = self.update(device, |device, policy| {
                    device.replay_findings(policy, findings.clone())
                })?;
                replayed.with_findings += kept.alerts.len();
            }
            Change::Acknowledged { cursor, .. } => {
                self.update(device, |device, _| device.replay_acknowledgement(cursor.as_ref()))?;
            }
            Change::Job { job, .. } => {
                let mut job = job.clone();
                self.update(device, |device, _| device.replay_job(&mut job))?;
                self.store.set_job(device.number, &job)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends pending jobs and pauses roll-outs. Devices have changed since the backup, so an
    /// operator must decide whether that work is still wanted.
    fn stop_work(&self, replayed: &mut Replayed) -> Result<()> {
        for (device, job) in self.store.jobs(&self.store.devices_with_jobs()?)? {
            let reason = "the fleet went back to a backup; it may have been done since";
            self.end_job(device, job.number, Outcome::new(Effect::Inconclusive, reason))?;
            replayed.ended_jobs += 1;
        }
        for mut rollout in self.store.rollouts()? {
            replayed.paused_rollouts += usize::from(rollout.suspend_for_restore());
            self.store.set_rollout(&rollout)?;
        }
        Ok(())
    }
}
