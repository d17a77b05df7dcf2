//! Seeded random histories of a small fleet, run through the real attester, examiner and rules.
//!
//! A history mixes infections, hardware faults, reboots, roll-outs, recalibrations, commands, a
//! full disk, clock jumps and crashes. After each step, the verdicts and alerts are compared with
//! what really happened. These histories leave out the database, so that they can be long. The
//! histories in [`operations`] include it.

mod device;
mod operations;
mod world;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use hydra_files::Reference;

use crate::model::*;
use crate::rules::outbox::Lane;
use device::TABLE_PAGES;
use world::{DEBOUNCE, EXPIRY_MS, FULL_PASS_MS, World};

const DEVICES: usize = 4;
/// The devices with lower numbers than this are never attacked.
const HONEST: usize = 2;
const STEPS: usize = 400;

static RELEASES: LazyLock<Vec<Arc<Reference>>> =
    LazyLock::new(|| (0..3).map(device::release).collect());

/// What really happened to a device. The rules never see this.
#[derive(Default)]
struct Truth {
    /// The watcher's run and the time of the last attempt, if that could rightly pass the device.
    passed: Option<(i64, i64)>,
    has_unstored_finding: bool,
    has_unacknowledged_finding: bool,
    /// How many alerts there were at the device's last acknowledgement.
    alerts_before_ack: usize,
    /// Each page that malware wrote, its boot, and whether the watcher could have seen the write.
    writes: Vec<(u64, u32, bool)>,
    /// A calibration that has been imported, and that the device takes up at its next boot.
    next_calibration: Option<u8>,
    /// Whether the device has booted a new release with a calibration that is not yet imported.
    awaits_import: bool,
    releases_run: Vec<usize>,
}

struct History {
    world: World,
    truths: Vec<Truth>,
    rng: Rng,
    /// How often each cause and alert was seen, to show that the histories reached them all.
    seen: BTreeMap<String, u32>,
}

impl History {
    fn step(&mut self) {
        let number = self.rng.usize(..DEVICES);
        let world = &mut self.world;
        let now_ms = world.now.steady_ms;
        let attacked = self.rng.usize(HONEST..DEVICES);
        match self.rng.u8(..100) {
            0..35 => {
                let datagrams =
                    if self.rng.u8(..6) == 0 { self.rng.usize(..8) } else { usize::MAX };
                self.attempt(number, datagrams);
            }
            35..50 => {
                let longest = if self.rng.u8(..8) == 0 { 400_000 } else { 20_000 };
                let ms = self.rng.i64(1..longest);
                self.wait(ms);
            }
            50..55 => _ = self.deliver(Lane::Findings),
            55..62 => _ = self.deliver(Lane::Others),
            62..66 => {
                let page = self.rng.u64(..TABLE_PAGES);
                for _ in 0..self.rng.u8(1..=2) {
                    let device = &mut world.devices[attacked];
                    self.truths[attacked].writes.push((device.write(page), device.boots, false));
                }
            }
            66 => world.devices[attacked].flip(now_ms),
            67 => world.devices[number].diverge(),
            68..73 => self.reboot(number),
            73..75 => world.devices[number].switch_off(),
            75..77 => self.update(number),
            77..79 => world.now.calendar.0 += self.rng.i64(-1 << 40..1 << 40),
            79..83 => {
                world.disk_is_full = self.rng.u8(..3) == 0;
                self.record();
            }
            83 => self.crash(),
            84..90 if world.watcher.is_none() && !world.disk_is_full => world.start_watcher(),
            90.. if !world.disk_is_full => self.command(number),
            _ => {}
        }
        (0..DEVICES).for_each(|number| self.check(number));
    }

    fn wait(&mut self, ms: i64) {
        let World { now, devices, .. } = &mut self.world;
        now.steady_ms += ms;
        now.calendar.0 += ms;
        devices.iter_mut().for_each(|device| device.advance_to(now.steady_ms));
    }

    fn reboot(&mut self, number: usize) {
        let device = &mut self.world.devices[number];
        let truth = &mut self.truths[number];
        device.calibration = truth.next_calibration.take().unwrap_or(device.calibration);
        device.boot(&RELEASES[device.release], self.world.now.steady_ms);
        // A reboot wipes the writes that no attestation has seen.
        truth.writes.retain(|(_, _, is_seen)| *is_seen);
    }

    /// Boots a random release, which may come with a calibration that is not yet imported.
    fn update(&mut self, number: usize) {
        let device = &mut self.world.devices[number];
        let truth = &mut self.truths[number];
        if !truth.awaits_import {
            truth.releases_run.push(device.release);
            device.release = self.rng.usize(..RELEASES.len());
            if !truth.releases_run.contains(&device.release)
                && truth.next_calibration.is_none()
                && self.rng.bool()
            {
                device.calibration = self.rng.u8(..);
                truth.awaits_import = true;
            }
            self.reboot(number);
        }
    }

    fn crash(&mut self) {
        self.world.watcher = None;
        for (truth, device) in self.truths.iter_mut().zip(&self.world.devices) {
            truth.has_unstored_finding = false;
            truth.writes.retain(|(_, boot, _)| *boot == device.boots);
            truth.writes.iter_mut().for_each(|(_, _, is_seen)| *is_seen = false);
        }
    }

    fn command(&mut self, number: usize) {
        let world = &mut self.world;
        let truth = &mut self.truths[number];
        let release = self.rng.usize(..RELEASES.len());
        let moment = world.moment();
        let state = world.rows[number].state.clone();
        match self.rng.u8(..12) {
            0..3 => world.roll_out(release),
            3 => _ = world.policy.retire(&world.release_id(release), moment.now.calendar),
            4..6 if std::mem::take(&mut truth.awaits_import) => {
                world.give(number, world.devices[number].calibration)
            }
            4..6 => world.give(number, *truth.next_calibration.insert(self.rng.u8(..4))),
            6 if !state.revoked => {
                world.apply(number, moment, |device, policy| device.revoke(policy, None))
            }
            _ if state.revoked => {
                world
                    .apply(number, moment, |device, _| device.rekey(state.generation + 1).unwrap());
                truth.passed = None;
            }
            _ => {
                world.apply(number, moment, |device, _| device.acknowledge("seen"));
                truth.has_unacknowledged_finding = false;
                truth.alerts_before_ack = world.alerts.len();
            }
        }
        world.review();
    }

    fn attempt(&mut self, number: usize, datagrams: usize) {
        let Some((outcome, measured)) = self.world.attempt(number, datagrams) else { return };
        let world = &self.world;
        let truth = &mut self.truths[number];
        let run = world.watcher.as_ref().unwrap().run;
        let now_ms = world.now.steady_ms;
        truth.passed = (measured && world.devices[number].may_pass(now_ms, FULL_PASS_MS))
            .then_some((run, now_ms));
        truth.has_unstored_finding |= outcome.has_finding();
        for (_, _, is_seen) in &mut truth.writes {
            *is_seen |= measured && !outcome.cut_short;
        }
        self.record();
    }

    /// Stores the backlog, and checks that every write that was seen has a finding and an alert.
    fn record(&mut self) {
        if !self.world.record() {
            return;
        }
        for (truth, row) in self.truths.iter_mut().zip(&self.world.rows) {
            truth.has_unacknowledged_finding |= std::mem::take(&mut truth.has_unstored_finding);
            for (page, ..) in truth.writes.extract_if(.., |(_, _, is_seen)| *is_seen) {
                let has_it = |findings: &[OpenFinding]| {
                    let mut runs = findings.iter().flat_map(|f| &f.pages);
                    runs.any(|run| !run.approximate && (run.start..run.end).contains(&page))
                };
                assert!(has_it(&row.state.findings), "a write to {page:#x} was not stored");
                let mut alerts =
                    self.world.alerts[truth.alerts_before_ack..].iter().map(|(_, alert)| alert);
                let is_its = |alert: &Alert| {
                    alert.kind == AlertKind::Finding && alert.device.id == row.state.id
                };
                let is_alerted =
                    alerts.any(|alert| is_its(alert) && has_it(&alert.device.findings));
                assert!(is_alerted, "no alert has {page:#x}");
            }
        }
    }

    fn deliver(&mut self, lane: Lane) -> bool {
        let findings_wait = self.world.findings_wait();
        let Some(alert) = self.world.deliver(lane) else { return false };
        let is_outage = alert.kind == AlertKind::Outage;
        assert!(!is_outage || !findings_wait, "an outage went before a finding");
        if self.world.alerts[alert.number as usize].1.body("").contains(r#""verdict":"trusted""#) {
            self.assert_deserves_trust(alert.device as usize);
        }
        *self.seen.entry(format!("{:?} alert", alert.kind)).or_default() += 1;
        true
    }

    fn check(&mut self, number: usize) {
        let cause = self.world.cause(number);
        let state = &self.world.rows[number].state;
        let is_condemned = cause == Cause::ChangedMemory || !state.findings.is_empty();
        assert!(number >= HONEST || !is_condemned, "{state:#?}");
        assert!(self.world.surveyed(cause.verdict()).contains(&state.number));
        if cause == Cause::Matches {
            self.assert_deserves_trust(number);
        }
        *self.seen.entry(format!("{cause:?}")).or_default() += 1;
    }

    fn assert_deserves_trust(&self, number: usize) {
        let world = &self.world;
        let truth = &self.truths[number];
        let state = &self.world.rows[number].state;
        let (run, at_ms) = truth.passed.expect("its last attempt could not pass it");
        assert_eq!(world.watcher.as_ref().map(|watcher| watcher.run), Some(run));
        assert!(world.now.steady_ms - at_ms < EXPIRY_MS && !state.revoked);
        assert!(!truth.has_unstored_finding && !truth.has_unacknowledged_finding);
        let release = state.observations.release.as_ref().unwrap();
        assert!(world.policy.allows(state.number, "all", release));
    }

    /// Stops all faults. Then checks that every finding, hardware fault and reboot is posted, and
    /// that honest devices are trusted.
    fn settle(&mut self) {
        self.world.disk_is_full = false;
        self.record();
        self.crash();
        self.world.start_watcher();
        (0..RELEASES.len()).for_each(|release| self.world.roll_out(release));
        for number in 0..HONEST {
            let generation = self.world.rows[number].state.generation;
            self.world.apply(number, self.world.moment(), |device, _| {
                device.rekey(generation + 1).unwrap()
            });
            self.reboot(number);
            self.world.give(number, self.world.devices[number].calibration);
        }
        self.wait(30_000);
        // A silent device's alerts keep their order, so they wait until its outage is certain.
        for _ in 0..DEBOUNCE {
            (0..DEVICES).for_each(|number| self.attempt(number, usize::MAX));
        }
        // A turn may supersede an alert and post none, which lets the next one through.
        for _ in 0..self.world.alerts.len() {
            self.deliver(Lane::Findings);
            self.deliver(Lane::Others);
        }
        let must_arrive = [AlertKind::Finding, AlertKind::Hardware, AlertKind::Reboot];
        let mut alerts =
            self.world.alerts.iter().filter(|(alert, _)| must_arrive.contains(&alert.kind));
        assert!(alerts.all(|(alert, _)| alert.state == AlertState::Delivered));
        assert_eq!([0, 1].map(|number| self.world.cause(number)), [Cause::Matches; HONEST]);
    }
}

#[test]
fn no_verdict_is_false_and_no_finding_is_lost_or_late() {
    let mut seen = BTreeMap::new();
    let seeds = if std::env::var_os("HYDRA_SOAK").is_some() { 10_000 } else { 200 };
    for seed in 0..seeds {
        println!("seed {seed}");
        let world = World::new(&RELEASES, DEVICES as u8);
        let truths = (0..DEVICES).map(|_| Truth::default()).collect();
        let mut history = History { world, truths, rng: Rng::with_seed(seed), seen };
        history.world.start_watcher();
        (0..STEPS).for_each(|_| history.step());
        history.settle();
        seen = history.seen;
    }
    println!("{seen:#?}");
    let causes = "Matches ChangedMemory RestoredWrite UnknownRelease RetiredRelease MissingData Loading NoAnswer Revoked Expired";
    let alerts = "Finding Outage Recovery Trusted Revoked Verdict Hardware Reboot";
    let alerts = Vec::from_iter(alerts.split(' ').map(|kind| format!("{kind} alert")));
    for thing in causes.split(' ').chain(alerts.iter().map(String::as_str)) {
        assert!(seen.get(thing).is_some_and(|count| *count > 20), "too few of {thing}");
    }
}
