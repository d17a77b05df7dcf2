//! The watcher's steps: the real attestations, jobs, roll-outs and trimming, one at a time.

use std::time::Duration;

use futures_util::FutureExt;
use hydra_protocol::{Keys, Welcome};
use hydra_sim::Behaviour;
use pollster::block_on;

use super::checks::{Passed, Row};
use super::host::Host;
use super::site::End;
use super::{DEVICES, EXPIRY_MS, History, TIMEOUT, time};
use crate::model::*;
use crate::rules::{Backlog, DataChoices};
use crate::store::Access;
use crate::watch::examination::{Examination, ExpectedMemory};
use crate::watch::job::{ReadyJob, ReleaseCache};
use crate::{View, clock};
use hydra_verifier_core::recovery::{self, Effect, Journal, Recording};
use hydra_verifier_core::{Attestation, Diagnosis, Platform, WriteCursor, greet};

const LOAD_TIME: Duration = Duration::from_secs(5);

/// Stores a job's records, as the watcher does, and notes whether one had a finding.
struct HostJournal<'a> {
    job: &'a ReadyJob,
    host: &'a mut Host,
    failing: i64,
    has_found: &'a mut bool,
}

impl Journal for HostJournal<'_> {
    fn record<'a>(
        &'a mut self,
        welcome: &'a Welcome,
        found: Option<&'a Attestation>,
    ) -> Recording<'a> {
        let stored = self.job.record(welcome, found).and_then(|record| {
            let begin = |view: &View| view.begin_job(&record);
            let begun = self.host.try_work(self.failing, |f| f.access(Access::Write, begin));
            begun.ok_or("failed".into())
        });
        let is_finding = |found: &Attestation| {
            matches!(found.diagnosis, Diagnosis::Differs | Diagnosis::Restored)
        };
        *self.has_found |= stored.is_ok() && found.is_some_and(is_finding);
        Box::pin(std::future::ready(stored.map(|is_pending| assert!(is_pending))))
    }
}

impl History {
    fn cursor(&mut self, device: i64) -> WriteCursor {
        self.host.fleet().read(|view| view.store.cursor(device)).unwrap().unwrap_or_default()
    }

    fn count_alerts(&mut self, device: i64, kind: AlertKind) -> usize {
        let filter =
            AlertFilter { device: Some(device), kind: Some(kind), ..AlertFilter::default() };
        self.host.fleet().read(|view| view.alerts(&filter)).unwrap().len()
    }

    /// Returns the run of the watcher whose attempt at the device is on record.
    fn last_run(&mut self, device: i64) -> Option<i64> {
        let devices = self.host.fleet().read(|view| view.store.devices(&[device])).unwrap();
        Some(devices[0].last_attempt?.validity.run)
    }

    /// Returns the device's stored state, if the watcher is running and has its present key.
    fn watched(&self, place: usize) -> Option<DeviceState> {
        self.host.run()?;
        let state = &self.stored.rows[place].as_ref()?.state;
        (!state.revoked && state.generation == self.devices[place].generation)
            .then(|| state.clone())
    }

    pub fn attest(&mut self, place: usize, datagrams: usize) {
        let Some(state) = self.watched(place) else { return };
        let run = self.host.run().unwrap();
        let cursor = self.cursor(state.number);
        let device = &mut self.devices[place];
        let release = device.release();
        let second_opinion = device.attest(cursor.clone());
        let is_known =
            self.host.fleet().read(|view| Ok(view.policy()?.release(&release.id).is_some()));

        let passed = Passed { run, at_ms: time::true_ms(), release: &release.id };
        let expiry = Duration::from_millis(EXPIRY_MS as u64);
        let mut outcome = Outcome::begin(state.clone(), cursor, clock::now(), expiry);
        let keys = &Keys::new(&device.key);
        let mut link = device.link(datagrams, End::Silence);
        link.outsider = self.rng.bool().then(|| self.rng.fork());
        let mut is_measured = false;
        match block_on(greet(&mut link, keys)).unwrap() {
            None => outcome.conclude(Cause::NoAnswer, String::new()),
            Some(welcome) if is_known.unwrap() => {
                outcome.take_welcome(&welcome);
                let reference = release.reference.clone();
                let expected =
                    &ExpectedMemory { data: DataChoices::new(&reference, &[]), reference };
                let platform = Platform::Simulator;
                let examination =
                    Examination { keys, platform, expected, max_age_s: 3600, load_time: LOAD_TIME };
                is_measured = block_on(examination.run(&mut link, welcome, &mut outcome)).unwrap();
            }
            Some(welcome) => {
                outcome.take_welcome(&welcome);
                outcome.conclude(Cause::UnknownRelease, String::new());
            }
        }
        if is_measured && !outcome.cut_short {
            let cause = match second_opinion {
                Some(Diagnosis::Matches) => Cause::Matches,
                Some(Diagnosis::Differs) => Cause::ChangedMemory,
                Some(Diagnosis::Restored) => Cause::RestoredWrite,
                ref other => {
                    panic!("2: `attest` says {other:?} of a device that the watcher measured")
                }
            };
            assert_eq!(outcome.observations.cause, cause, "2: the watcher and `attest` disagree");
        }

        let reboot_alerts = self.count_alerts(state.number, AlertKind::Reboot);
        let mut backlog = Backlog::default();
        backlog.push(outcome.clone());
        let failing = self.failing();
        if self.host.try_work(failing, |fleet| fleet.record(&backlog, run, 2)).is_none() {
            // The watcher keeps the outcome, and stores it later.
            self.host.fleet().record(&backlog, run, 2).unwrap();
        }
        let has_alerted = self.count_alerts(state.number, AlertKind::Reboot) > reboot_alerts;
        // An outcome is set aside if another run's attempt seems later, as one in a backup may.
        let is_recorded = self.last_run(state.number) == Some(run);
        let truth = &mut self.truths[place];
        truth.has_finding |= outcome.has_finding();
        truth.passed =
            (is_measured && second_opinion == Some(Diagnosis::Matches)).then_some(passed);
        if is_recorded && outcome.observations.boot_id == self.devices[place].boot_id() {
            let is_comparable = state.observations.boot_id.is_some() && !truth.may_have_rebooted;
            if is_comparable && !(truth.was_power_cycled && truth.has_had_job) {
                assert_eq!(has_alerted, truth.was_power_cycled, "3: the alert for a reboot");
            }
            truth.was_power_cycled = false;
            truth.has_had_job = false;
            // A job that is half done may reboot the device later.
            let job = self.stored.rows[place].as_ref().and_then(|row| row.job.as_ref());
            truth.may_have_rebooted = job.is_some_and(|job| {
                job.begun.is_some()
                    && job.end.as_ref().is_none_or(|(_, end)| end.effect != Effect::Done)
            });
            // A trial that runs out reboots it too, although another job may be waiting by then.
            truth.may_have_rebooted |= self.devices[place].active_release().id != release.id;
        }
        if has_alerted {
            self.count("reboot alert");
        }
    }

    /// Runs a device's pending job, over a link that ends after so many datagrams.
    pub fn run_job(&mut self, place: usize, datagrams: usize, end: End) {
        let (Some(row), Some(_)) = (&self.stored.rows[place], self.host.run()) else { return };
        let Some(job) = row.job.clone().filter(Job::is_pending) else { return };
        let state = row.state.clone();
        let number = state.number;
        let failing = self.failing();
        let prepare = |view: &View| ReleaseCache::default().prepare(view, state.clone());
        let Some((_, ready)) = self.host.try_work(failing, |fleet| fleet.read(prepare)) else {
            return;
        };
        let outcome = match ready {
            Ok(ready) => self.carry_out(place, &job, &ready, datagrams, end),
            Err(refusal) => {
                let has_lapsed = refusal.reason.contains("within an hour");
                let is_same_watcher = job.asked_of == self.host.run();
                assert!(!has_lapsed || !is_same_watcher, "4: a step of the clock cost a job");
                Some(refusal)
            }
        };
        self.truths[place].has_had_job = true;
        let effect = outcome.as_ref().map(|outcome| outcome.effect);
        self.truths[place].may_have_rebooted |= effect != Some(Effect::Done);

        let failing = self.failing();
        let store = |outcome| {
            let end_job = |view: &View| view.end_job(number, job.number, outcome);
            self.host.try_work(failing, |fleet| fleet.access(Access::Write, end_job))
        };
        match effect.zip(outcome.and_then(store)) {
            Some((effect, ())) => {
                self.truths[place].updated_at_ms =
                    (job.origin == Origin::Rollout).then(time::true_ms);
                self.count(&format!("{} {effect}", job.work.name()));
            }
            None => {
                self.host.stop_watcher();
                self.truths[place].may_have_rebooted = true;
                self.count("killed in a job");
            }
        }
    }

    /// Runs a job, and checks its effect on the device. Returns `None` if the watcher is killed
    /// first.
    fn carry_out(
        &mut self,
        place: usize,
        job: &Job,
        ready: &ReadyJob,
        datagrams: usize,
        end: End,
    ) -> Option<recovery::Outcome> {
        let state = self.stored.rows[place].as_ref().unwrap().state.clone();
        let cursor = self.cursor(state.number);
        let failing = self.failing();
        let device = &mut self.devices[place];
        let before = device.attest(cursor.clone());
        let old_boot = device.boot_id();
        let old_restarts = device.hardware.restarts();
        let old_release = device.release();

        let keys = Keys::new(&device.key);
        let mut has_found = false;
        let host = &mut self.host;
        let journal = &mut HostJournal { job: ready, host, failing, has_found: &mut has_found };
        let mut link = device.link(datagrams, end);
        link.limit = Duration::MAX;
        link.outsider = self.rng.bool().then(|| self.rng.fork());
        let outcome =
            ready.run(&mut link, &keys, Platform::Simulator, LOAD_TIME, journal).now_or_never();
        let said = outcome.as_ref().map(|outcome| &outcome.reason);
        self.trace.push(format!("  job {} of {}, {:?}: {said:?}", job.number, state.id, job.work));
        let releases = std::mem::take(&mut link.releases);
        let new_boot = device.boot_id();
        let has_rebooted = new_boot != old_boot;
        let restarts = device.hardware.restarts().saturating_sub(old_restarts) as usize;

        let truth = &mut self.truths[place];
        truth.has_finding |= has_found;
        let effects = truth.effects.entry(job.attempt()).or_default();
        // Each boot has its own memory to erase and to heal.
        let is_first_boot =
            job.begun.as_ref().is_none_or(|begun| Some(&begun.boot_id) == old_boot.as_ref());
        *effects += match &job.work {
            Work::Reset => usize::from(has_rebooted),
            Work::Erase if is_first_boot => restarts,
            Work::Heal(_) if is_first_boot && before == Some(Diagnosis::Matches) => restarts,
            Work::Update { release, .. } => {
                releases.iter().skip(1).filter(|id| hex::encode(id) == *release).count()
            }
            _ => 0,
        };
        assert!(*effects <= 1, "4: {} has had its effect {effects} times", job.work.name());

        // A trial that runs out reboots the device, whatever a command does.
        let is_on_record = state.observations.release.as_ref() == Some(&old_release.id)
            && self.stored.known.contains(&old_release.id)
            && !truth.may_have_rebooted;
        let was_infected = matches!(before, Some(Diagnosis::Differs | Diagnosis::Restored));
        if was_infected && is_on_record && (has_rebooted || restarts > 0) {
            assert!(has_found, "3: {} has destroyed evidence", job.work.name());
            *self.seen.entry("evidence recorded by a command".into()).or_default() += 1;
        }

        if outcome.as_ref()?.effect == Effect::Done {
            let is_shown = match &job.work {
                Work::Reset => job
                    .begun
                    .as_ref()
                    .map_or(has_rebooted, |b| new_boot.as_ref() != Some(&b.boot_id)),
                Work::Heal(_) => device.attest(cursor) != Some(Diagnosis::Differs),
                Work::Erase => device.hardware.erasable()[0] == 0,
                Work::Update { release, .. } => {
                    let active = device.active_release();
                    active.id == *release && active.conduct == Behaviour::Good
                }
            };
            assert!(is_shown, "1: {} is done, and has not had its effect", job.work.name());
        }
        outcome
    }

    /// Does the dispatcher's planning, and checks the evidence for any wave that has passed.
    pub fn plan(&mut self) {
        let Some(run) = self.host.run() else { return };
        let action = self.automatic_action.clone();
        let failing = self.failing();
        self.host.try_work(failing, |fleet| {
            fleet.tick()?;
            fleet.advance_rollouts()?;
            action
                .map(|action| fleet.queue_automatic_action(&action, TIMEOUT, |_| true))
                .transpose()
        });
        let now = self.host.fleet().read(|view| view.store.rollouts()).unwrap().pop();
        let Some((before, now)) = self.stored.rollout.clone().zip(now) else { return };
        if now.wave.number <= before.wave.number {
            return;
        }
        let mut witnesses = 0;
        for place in 0..DEVICES {
            let Some(Row { state, .. }) = &self.stored.rows[place] else { continue };
            let is_in_wave = before.wave.updated.contains_key(&state.number)
                || before.busy.contains_key(&state.number);
            if !is_in_wave || state.revoked || now.failed.contains_key(&state.number) {
                continue;
            }
            let truth = &self.truths[place];
            let passed = truth.passed.expect("1: a wave has passed with a device that did not");
            let is_of_this_wave = passed.run == run && passed.release == now.release;
            assert!(is_of_this_wave, "1: a wave has passed on other evidence");
            let wait_ends_ms = truth.updated_at_ms.map_or(0, |ms| ms + millis(now.plan.wait));
            assert!(passed.at_ms >= wait_ends_ms, "1: a wave has passed on evidence from its wait");
            witnesses += 1;
        }
        let were_canaries = before.wave.number == 0;
        assert!(!were_canaries || witnesses > 0, "1: the canaries have passed, and there are none");
        self.count("wave passed");
    }

    /// Trims the history by age and by count, and checks that no evidence is lost.
    pub fn trim(&mut self) {
        let kinds = vec![EventKind::Finding, EventKind::Ack, EventKind::Revoked];
        let evidence = HistoryFilter { kinds, ..HistoryFilter::default() };
        let trim = |view: &View| {
            let old = view.store.trim(view.older_than(Duration::from_hours(24 * 30)), 1000)?;
            assert_eq!(old, 0, "4: a step of the clock has deleted history");
            let before = view.history(&evidence)?.len();
            for surplus in view.store.surplus(8)? {
                view.store.trim(surplus, 1000)?;
            }
            assert_eq!(view.history(&evidence)?.len(), before, "3: evidence was trimmed");
            Ok(())
        };
        self.host.fleet().access(Access::Record, trim).unwrap();
    }
}
