//! Starts, steers and advances staged roll-outs. The decisions are in `rules/rollouts.rs`; this
//! module loads the devices for them, and stores the results.

use anyhow::{Context, Result, bail, ensure};

use super::jobs::{SignedRelease, WithJob};
use crate::model::{
    Assignee, DeviceState, Filter, Origin, RolloutPlan, RolloutState, StagedRollout,
};
use crate::store::Access;
use crate::transaction::{Edit, Fleet, View};
use hydra_verifier_core::recovery::{Effect, Outcome};

/// How many devices are read at a time while a roll-out searches for some to update.
const BATCH: usize = 500;

/// What a step of a roll-out asks of devices.
#[derive(Default)]
struct Step {
    to_update: Vec<WithJob>,
    to_recheck: Vec<DeviceState>,
}

impl View<'_> {
    /// Returns the named group's roll-out. Without a name, returns the only roll-out, or the only
    /// one that is not over.
    pub fn rollout(&self, group: Option<&str>) -> Result<StagedRollout> {
        let mut all = self.store.rollouts()?;
        match group.map(|typed| self.policy()?.group_called(typed)).transpose()? {
            Some(group) => all.retain(|rollout| rollout.group == group),
            None if all.len() > 1 => all.retain(|rollout| !rollout.is_over()),
            None => {}
        }
        ensure!(all.len() <= 1, "several roll-outs are going on; name one with --group");
        all.pop().context("there is no such roll-out; see `rollout start`")
    }

    pub fn members(&self, group: &str) -> Result<Vec<i64>> {
        self.policy()?.group_called(group)?;
        Ok(self.survey(&Filter { group: Some(group.into()), ..Filter::default() })?.1)
    }

    /// Brings a roll-out up to date with its devices and their jobs, and returns what to do next.
    fn review_rollout(&self, rollout: &mut StagedRollout) -> Result<Step> {
        let moment = &self.moment;
        let mut busy = self.with_jobs(&Vec::from_iter(rollout.busy.keys().copied()))?;
        rollout.busy.retain(|number, _| busy.iter().any(|(device, _)| device.number == *number));
        busy.iter().for_each(|(device, job)| rollout.collect_job(device, job.as_ref(), moment));
        let mut updated =
            self.store.devices(&Vec::from_iter(rollout.wave.updated.keys().copied()))?;
        rollout.retain_updated(&updated);
        let policy = self.policy()?;
        let unproven = updated.iter().filter(|d| !rollout.check_updated(d, policy, moment)).count();

        let (mut next, untried) = self.choose_next(rollout)?;
        busy.retain(|(device, job)| rollout.can_continue(device, job.as_ref()));
        next.append(&mut busy);
        if next.is_empty() && rollout.advance(unproven, untried, moment) {
            updated.retain(|device| rollout.wave.updated.contains_key(&device.number));
            return Ok(Step { to_recheck: updated, ..Step::default() });
        }
        Ok(Step { to_update: next, ..Step::default() })
    }

    /// Returns the devices whose updates can start now, and how many it saw that still need one.
    fn choose_next(&self, rollout: &StagedRollout) -> Result<(Vec<WithJob>, usize)> {
        let room = rollout.room();
        if room == 0 {
            return Ok((Vec::new(), 0));
        }
        let group = Some(rollout.group.clone());
        let (_, mut numbers) =
            self.survey(&Filter { group, stragglers: true, ..Filter::default() })?;
        numbers.sort_unstable();
        let mut next = Vec::new();
        let mut untried = 0;
        for batch in numbers.chunks(BATCH) {
            let mut devices = self.with_jobs(batch)?;
            devices.retain(|(device, job)| rollout.has_yet_to_try(device, job.as_ref()));
            untried += devices.len();
            devices.retain(|(device, job)| StagedRollout::can_take(device, job.as_ref()));
            next.append(&mut devices);
            if next.len() >= room {
                break;
            }
        }
        next.truncate(room);
        Ok((next, untried))
    }

    /// Reviews a roll-out, after halting it if an operator has changed the group's target.
    fn step(&self, rollout: &mut StagedRollout) -> Result<Step> {
        let assigned = self.policy()?.assignments.get(&Assignee::Group(rollout.group.clone()));
        let target = assigned.into_iter().flatten().max();
        let is_target = target.is_some_and(|target| target.release == rollout.release);
        if !is_target && rollout.state == RolloutState::Running {
            let reason = "its release is no longer the group's target; see `reference assign`";
            rollout.state = RolloutState::Halted;
            rollout.reason = reason.into();
        }
        self.review_rollout(rollout)
    }
}

impl Edit<'_, '_> {
    /// Makes a release the group's target, and starts a roll-out of it for the watchers to run.
    pub fn start_rollout(
        &mut self,
        group: &str,
        release: &SignedRelease,
        plan: RolloutPlan,
    ) -> Result<StagedRollout> {
        let group = self.policy()?.group_called(group)?.to_owned();
        let is_in_the_way = |old: &StagedRollout| old.group == group && !old.is_over();
        ensure!(
            !self.store.rollouts()?.iter().any(is_in_the_way),
            "{group} has a roll-out that is not over; `rollout abort` it first"
        );
        let id = self.add_signed(release)?;
        let mut members = self.store.devices(&self.members(&group)?)?;
        members.retain(|device| !device.revoked);
        let runs_it = |device: &&DeviceState| device.observations.release.as_ref() == Some(&id);
        let with_new_data = self.set_data(release, &Vec::from_iter(&members))?;
        if let Some(DeviceState { id, .. }) = with_new_data.into_iter().find(runs_it) {
            bail!(
                "{id} runs that release already, so a roll-out would not give it its new bytes; \
                 use `update --data`"
            );
        }
        let assignee = Assignee::Group(group.clone());
        let was_assigned = self.edit_policy(|policy| {
            let was_assigned = policy.unassign(&id, &assignee);
            policy.assign(&id, &assignee).map(|()| was_assigned)
        })?;
        let rollout = StagedRollout::new(group, id, plan, was_assigned, self.time());
        self.store.set_rollout(&rollout).map(|()| rollout)
    }

    /// Applies [`StagedRollout::pause`] or [`StagedRollout::resume`].
    pub fn steer_rollout(
        &mut self,
        group: Option<&str>,
        rule: impl FnOnce(&mut StagedRollout) -> Result<()>,
    ) -> Result<StagedRollout> {
        let mut rollout = self.rollout(group)?;
        rule(&mut rollout)?;
        self.store.set_rollout(&rollout).map(|()| rollout)
    }

    /// Ends a roll-out and its updates. The release stays assigned only to the devices that run it.
    pub fn abort_rollout(&mut self, group: Option<&str>) -> Result<StagedRollout> {
        let mut rollout = self.rollout(group)?;
        rollout.abort()?;
        self.review_rollout(&mut rollout)?;
        for (device, number) in std::mem::take(&mut rollout.busy) {
            let reason = "its roll-out was aborted; any trial falls back by itself";
            self.end_job(device, number, Outcome::new(Effect::Inconclusive, reason))?;
        }
        if !rollout.was_assigned {
            let mut members = self.with_jobs(&self.members(&rollout.group)?)?;
            members.retain(|(device, job)| rollout.has_reached(device, job.as_ref()));
            self.edit_policy(|policy| {
                if policy.unassign(&rollout.release, &Assignee::Group(rollout.group.clone())) {
                    for (device, _) in members {
                        policy.assign(&rollout.release, &Assignee::Device(device.number))?;
                    }
                }
                Ok(())
            })?;
        }
        self.store.set_rollout(&rollout).map(|()| rollout)
    }
}

impl Fleet {
    /// Takes each roll-out one step further. Any watcher may call this at any time.
    pub(crate) fn advance_rollouts(&mut self) -> Result<()> {
        let going_on = |view: &View| {
            anyhow::Ok(Vec::from_iter(view.store.rollouts()?.into_iter().filter(|r| !r.is_over())))
        };
        // Most steps change nothing, so read first and hold up no other writer.
        let has_news = self.read(|view| {
            for old in going_on(view)? {
                let mut rollout = old.clone();
                if !view.step(&mut rollout)?.to_update.is_empty() || rollout != old {
                    return Ok(true);
                }
            }
            Ok(false)
        })?;
        if !has_news {
            return Ok(());
        }
        self.access(Access::Write, |view| {
            for mut rollout in going_on(view)? {
                let Step { to_update, to_recheck } = view.step(&mut rollout)?;
                for device in to_recheck {
                    view.update(&device, |device, _| device.recheck())?;
                }
                for (device, last) in to_update {
                    let terms = (Origin::Rollout, rollout.plan.timeouts);
                    let mut job = view.give_job(&device, last.as_ref(), rollout.work(), terms)?;
                    rollout.begin(device.number, &mut job);
                    view.store.set_job(device.number, &job)?;
                }
                view.store.set_rollout(&rollout)?;
            }
            Ok(())
        })
    }
}
