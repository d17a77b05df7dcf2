//! Starts, steers and advances staged roll-outs. The decisions are in `rules/rollouts.rs`; this
//! module loads the devices for them, and stores the results.

use anyhow::{Context, Result, ensure};

use super::edit::Edit;
use super::handle::Fleet;
use super::jobs::SignedRelease;
use super::model::{
    Assignee, DeviceState, Filter, Job, Origin, RolloutPlan, RolloutState, StagedRollout,
};
use super::store::Access;
use super::view::View;
use hydra_verifier_core::recovery::{Effect, Outcome};

/// How many devices are read at a time while a roll-out searches for some to update.
const BATCH: usize = 500;

type WithJob = (DeviceState, Option<Job>);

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

    /// Returns the numbers of a group's devices.
    pub fn members(&self, group: &str) -> Result<Vec<i64>> {
        self.policy()?.group_called(group)?;
        Ok(self.survey(&Filter { group: Some(group.into()), ..Filter::default() })?.1)
    }

    fn with_jobs(&self, numbers: &[i64]) -> Result<Vec<WithJob>> {
        let mut jobs = self.store.jobs(numbers)?;
        let with_job = |device: DeviceState| {
            let job = jobs.remove(&device.number);
            (device, job)
        };
        Ok(self.store.devices(numbers)?.into_iter().map(with_job).collect())
    }

    /// Brings a roll-out up to date with its devices and their jobs, and returns what to do next.
    fn review_rollout(&self, rollout: &mut StagedRollout) -> Result<Step> {
        let moment = &self.moment;
        let mut busy = self.with_jobs(&Vec::from_iter(rollout.busy.keys().copied()))?;
        rollout.busy.retain(|number, _| busy.iter().any(|(device, _)| device.number == *number));
        busy.iter().for_each(|(device, job)| rollout.collect(device, job.as_ref(), moment));
        let mut updated =
            self.store.devices(&Vec::from_iter(rollout.wave.updated.keys().copied()))?;
        rollout.retain_updated(&updated);
        let policy = self.policy()?;
        let unproven = updated.iter().filter(|d| !rollout.follow(d, policy, moment)).count();

        let mut next = Vec::new();
        let mut lacking = 0;
        let room = rollout.room();
        if room > 0 {
            let filter = Filter {
                group: Some(rollout.group.clone()),
                stragglers: true,
                ..Filter::default()
            };
            let (_, mut numbers) = self.survey(&filter)?;
            numbers.sort_unstable();
            for numbers in numbers.chunks(BATCH) {
                let mut devices = self.with_jobs(numbers)?;
                devices.retain(|(device, job)| rollout.lacks(device, job.as_ref()));
                lacking += devices.len();
                next.extend(
                    devices
                        .into_iter()
                        .filter(|(device, job)| StagedRollout::can_take(device, job.as_ref())),
                );
                if next.len() >= room {
                    break;
                }
            }
            next.truncate(room);
        }
        busy.retain(|(device, job)| rollout.can_continue(device, job.as_ref()));
        next.append(&mut busy);
        if next.is_empty() && rollout.advance(unproven, lacking, moment) {
            updated.retain(|device| rollout.wave.updated.contains_key(&device.number));
            return Ok(Step { to_recheck: updated, ..Step::default() });
        }
        Ok(Step { to_update: next, ..Step::default() })
    }

    fn obstacle(&self, rollout: &StagedRollout) -> Result<Option<String>> {
        let assigned = self.policy()?.assignments.get(&Assignee::Group(rollout.group.clone()));
        let is_target = assigned
            .and_then(|all| all.iter().max())
            .is_some_and(|last| last.release == rollout.release);
        Ok((!is_target)
            .then(|| "its release is no longer the group's target; see `reference assign`".into()))
    }

    /// Reviews a roll-out, after halting it if an operator has changed the group's target.
    fn step(&self, rollout: &mut StagedRollout) -> Result<Step> {
        if let Some(why) =
            self.obstacle(rollout)?.filter(|_| rollout.state == RolloutState::Running)
        {
            rollout.state = RolloutState::Halted;
            rollout.reason = why;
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
                let was_assigned =
                    policy.unassign(&rollout.release, &Assignee::Group(rollout.group.clone()));
                let mut kept = members
                    .iter()
                    .filter(|_| was_assigned)
                    .map(|(device, _)| Assignee::Device(device.number));
                kept.try_for_each(|assignee| policy.assign(&rollout.release, &assignee))
            })?;
        }
        self.store.set_rollout(&rollout).map(|()| rollout)
    }
}

impl Fleet {
    /// Takes each roll-out one step further. Any watcher may call this at any time.
    pub(super) fn advance_rollouts(&mut self) -> Result<()> {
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
