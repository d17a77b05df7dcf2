//! The operator's steps: commands, roll-outs, secrets, backups and restores.

use std::fs;
use std::time::Duration;

use super::checks::DeviceTruth;
use super::site::RELEASES;
use super::{DEVICES, History, SECRET, TIMEOUT};
use crate::model::*;
use crate::{Action, Command, Edit, JobRequest, Selection};
use hydra_verifier_core::Platform;
use hydra_verifier_core::vault::{Item, Secret};

const GROUP: &str = "all";

impl History {
    /// Tries a change, and returns whether it was committed, even if an error followed the commit.
    fn change<T>(&mut self, work: impl FnOnce(&mut Edit) -> anyhow::Result<T>) -> bool {
        self.command(|fleet| fleet.change(work))
    }

    fn command<T>(&mut self, work: impl FnOnce(&mut crate::Fleet) -> anyhow::Result<T>) -> bool {
        let revision = |history: &mut Self| {
            history.host.fleet().read(|view| Ok(view.store.header.revision)).unwrap()
        };
        let before = revision(self);
        let failing = self.failing();
        self.host.try_work(failing, work);
        revision(self) != before
    }

    fn selection(&self, place: usize) -> Selection {
        Selection { ids: vec![self.devices[place].id.clone()], ..Selection::default() }
    }

    /// Enrols a device that the fleet lacks, or rekeys one whose stored key is revoked or outdated.
    pub fn enrol(&mut self, place: usize) {
        let stored = self.stored.rows[place].as_ref().map(|row| row.state.clone());
        let device = &mut self.devices[place];
        let has_key = |state: &DeviceState| !state.revoked && state.generation == device.generation;
        if stored.as_ref().is_some_and(has_key) {
            return;
        }
        device.rekey(&mut self.rng);
        let truth = &mut self.truths[place];
        truth.may_have_rebooted = true;
        truth.passed = None;
        if stored.is_none() {
            *truth = DeviceTruth {
                may_have_rebooted: true,
                had_finding_when_dropped: truth.has_finding || truth.had_finding_when_dropped,
                ..DeviceTruth::default()
            };
        }
        let enrol = |edit: &mut Edit| match stored {
            Some(old) => {
                let rekeyed =
                    edit.apply(&old, |transition, _| transition.rekey(device.generation))?;
                edit.store.replace_key(&rekeyed.device, Some(&device.key))
            }
            None => {
                let group = edit.group(GROUP)?;
                let id = device.id.clone();
                let new = DeviceState::new(id, group, Platform::Simulator, device.generation);
                let new = edit.store.add_devices(vec![(new, &device.key)])?.remove(0);
                edit.update(&new, |transition, _| transition.enrol()).map(drop)
            }
        };
        self.host.fleet().change(enrol).unwrap();
    }

    /// Lets the group run a release, unless that is retired.
    pub fn allow(&mut self, release: usize) {
        self.host.try_work(0, |fleet| {
            fleet.change(|edit| {
                let id = edit.add_signed(&RELEASES[release].signed)?;
                edit.edit_policy(|policy| policy.assign(&id, &Assignee::Group(GROUP.into())))
            })
        });
    }

    fn act(&mut self, place: usize, action: Action) -> bool {
        let command =
            Command { action, selection: self.selection(place), by: None, dry_run: false };
        self.command(|fleet| fleet.act(&command))
    }

    pub fn acknowledge(&mut self, place: usize) {
        if self.act(place, Action::Acknowledge("seen".into())) {
            self.truths[place].has_finding = false;
        }
    }

    pub fn withdraw_something(&mut self, place: usize) {
        let id = self.devices[place].id.clone();
        // Release 0 is never retired, so that devices always have one that they may run.
        let release = &RELEASES[self.rng.usize(1..RELEASES.len())].id;
        match self.rng.u8(..3) {
            0 => self.act(place, Action::Revoke(None)),
            1 => self.change(|edit| edit.remove(&id)),
            _ => self.change(|edit| {
                let now = edit.time();
                edit.edit_policy(|policy| policy.retire(release, now))
            }),
        };
    }

    pub fn queue_job(&mut self, place: usize) {
        let release = &RELEASES[self.next_release.min(RELEASES.len() - 1)];
        let update = Work::Update { release: release.id.clone(), soak: Duration::from_secs(1) };
        let work = match self.rng.u8(..7) {
            0 | 1 => Work::Reset,
            2 | 3 => Work::Heal(vec!["workload".into()]),
            4 | 5 => Work::Erase,
            _ => update.clone(),
        };
        let request = JobRequest {
            release: (work == update).then_some(&release.signed),
            work,
            selection: self.selection(place),
            timeouts: TIMEOUT,
            dry_run: false,
        };
        self.command(|fleet| fleet.queue_jobs(&request));
    }

    pub fn steer_rollout(&mut self) {
        let state = self.stored.rollout.as_ref().map(|rollout| rollout.state);
        match (state, self.rng.u8(..8)) {
            (None | Some(RolloutState::Aborted | RolloutState::Done), _) => self.start_rollout(),
            (Some(RolloutState::Running), 0) => {
                self.change(|edit| edit.steer_rollout(None, StagedRollout::pause));
            }
            (Some(RolloutState::Running), 1) | (Some(RolloutState::Halted), 0..6) | (_, 0) => {
                self.change(|edit| edit.abort_rollout(None));
            }
            (Some(RolloutState::Running), _) => {}
            (_, retry) => {
                let resume = |rollout: &mut StagedRollout| rollout.resume(retry == 7);
                self.change(|edit| edit.steer_rollout(None, resume));
            }
        }
    }

    fn start_rollout(&mut self) {
        let Some(release) = RELEASES.get(self.next_release) else { return };
        self.next_release += 1;
        let plan = RolloutPlan {
            canaries: 1,
            wave: 2,
            at_once: 2,
            most_failures_percent: 50,
            wait: Duration::from_secs(*self.rng.choice(&[0, 6, 12]).unwrap()),
            soak: Duration::from_secs(1),
            timeouts: TIMEOUT,
        };
        self.change(|edit| edit.start_rollout(GROUP, &release.signed, plan));
    }

    /// Sets a device's secret to a value that none has had, or removes it.
    pub fn change_secret(&mut self, place: usize) {
        let item = Item::new("workload", "token").unwrap();
        let value = format!("{SECRET}{}", self.rng.u64(..));
        let selection = self.selection(place);
        let read = |_: &str| Ok(Secret::new(item.clone(), value.clone().into())?);
        match self.rng.u8(..3) {
            0 => self.change(|edit| edit.remove_secret(&selection, &item)),
            _ => self.change(|edit| edit.set_secret(&selection, &item, read)),
        };
    }

    pub fn back_up(&mut self) {
        let name = format!("backup-{}.db", self.backups);
        let path = self.host.path(&name);
        self.host.fleet().backup(&path).unwrap();
        self.backups += 1;
        if self.backups % 3 == 2 {
            self.check_file(&name);
            self.check_file("fleet.db-ledger");
        }
    }

    /// Goes back to any backup, with the old database whole, damaged or gone.
    pub fn restore(&mut self) {
        self.host.close();
        let backup = self.host.path(&format!("backup-{}.db", self.rng.usize(..self.backups)));
        let database = self.host.path("fleet.db");
        let way =
            ["whole", "whole", "damaged", "missing", "by hand", "by hand", "without a ledger"];
        let way = self.rng.choice(way).unwrap();
        match way {
            "damaged" => fs::write(&database, [7; 9000]).unwrap(),
            "missing" => fs::remove_file(&database).unwrap(),
            "without a ledger" => {
                fs::remove_file(&database).unwrap();
                fs::remove_file(self.host.path("fleet.db-ledger")).unwrap();
                self.has_lost_ledger = true;
            }
            _ => {}
        }
        // After the ledger's loss, only `restore` can notice that a backup has no place in it.
        if way == "by hand" && !self.has_lost_ledger {
            fs::copy(backup, database).unwrap();
        } else {
            let restored = self.host.database.restore(&backup).unwrap();
            let has_warned = restored.incomplete_ledger.is_some();
            assert!(has_warned || way != "without a ledger", "1: a restore claims to know all");
            assert!(!has_warned || self.has_lost_ledger, "4: a restore has not used its ledger");
        }
        for truth in &mut self.truths {
            truth.may_have_rebooted = true;
            truth.updated_at_ms = None;
            truth.has_finding &= !self.has_lost_ledger;
        }
        self.count(&format!("restore, {way}"));
        self.check(true);
        for place in 0..DEVICES {
            // The operator enrols again a device that the backup lacks.
            self.enrol(place);
        }
    }
}
