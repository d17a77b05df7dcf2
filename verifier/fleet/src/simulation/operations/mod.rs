//! Seeded random histories of a fleet, run through the real database code, jobs and roll-outs.
//!
//! A history mixes commands, roll-outs, secrets, backups and restores with infections, power cuts,
//! failing links, cards and SQL statements, killed watchers, and steps of the calendar. Threads and
//! sockets are left out: each of the watcher's tasks is a step that runs alone.
//!
//! A device's `place` is its index in `History::devices`, which outlasts its enrolment.

mod checks;
mod host;
mod operator;
mod site;
mod time;
mod watcher;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;

use crate::model::{AutomaticAction, Job, Work};
use checks::{DeviceTruth, Ended, Snapshot};
use host::Host;
use hydra_verifier_core::recovery::Timeouts;
use site::{Device, End};

const DEVICES: usize = 4;
/// The devices with lower places than this are never infected.
const HONEST: usize = 3;
const STEPS: usize = 120;
const EXPIRY_MS: i64 = 60_000;
const TIMEOUT: Timeouts =
    Timeouts { silence: Duration::from_secs(2), boot: Duration::from_secs(8) };

/// Every secret starts with this.
const SECRET: &str = "hunter2-";

const HOUR_MS: i64 = 3_600_000;

/// How often each kind of event was seen, to show that the histories reached them all.
type Seen = BTreeMap<String, u64>;

struct History {
    host: Host,
    devices: Vec<Device>,
    automatic_action: Option<AutomaticAction>,
    next_release: usize,
    backups: usize,
    /// What the store said after the last step.
    stored: Snapshot,
    truths: [DeviceTruth; DEVICES],
    ended: Ended,
    /// Whether the database and the ledger's file were ever lost together. Fewer checks hold then.
    has_lost_ledger: bool,
    rng: Rng,
    seen: Seen,
    /// The steps so far, which are printed if a check fails.
    trace: Vec<String>,
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.trace.join("\n"));
        }
    }
}

impl History {
    fn new(seed: u64) -> Self {
        time::start();
        let mut rng = Rng::with_seed(seed);
        let action =
            |work| AutomaticAction { work, rest: Duration::from_secs(20), spacing: Duration::ZERO };
        let works = [None, Some(Work::Reset), Some(Work::Heal(Vec::new()))];
        let mut history = Self {
            host: Host::new(),
            devices: (0..DEVICES as u8).map(|number| Device::new(number, &mut rng)).collect(),
            automatic_action: rng.choice(works).unwrap().map(action),
            next_release: 1,
            backups: 0,
            stored: Snapshot::default(),
            truths: Default::default(),
            ended: Ended::default(),
            has_lost_ledger: false,
            rng,
            seen: Seen::new(),
            trace: Vec::new(),
        };
        (0..DEVICES).for_each(|place| history.enrol(place));
        history.allow(0);
        history.host.start_watcher();
        history.check(false);
        history.round();
        history.back_up();
        history
    }

    fn count(&mut self, thing: &str) {
        self.trace.push(format!("  {thing}"));
        *self.seen.entry(thing.into()).or_default() += 1;
    }

    /// Picks which of the next SQL statements is to fail. Mostly returns zero, for none.
    fn failing(&mut self) -> i64 {
        if self.rng.u8(..10) == 0 { self.rng.i64(1..25) } else { 0 }
    }

    /// Picks the place of a device that has a pending job, if any has.
    fn busy(&mut self) -> Option<usize> {
        let job = |place: &usize| self.stored.rows[*place].as_ref()?.job.as_ref();
        let busy =
            Vec::from_iter((0..DEVICES).filter(|place| job(place).is_some_and(Job::is_pending)));
        self.rng.choice(busy)
    }

    fn step(&mut self) {
        let place = self.rng.usize(..DEVICES);
        let choice = self.rng.u8(..100);
        self.trace.push(format!("{} ms: step {choice}, for d{place}", time::true_ms()));
        self.devices.iter_mut().for_each(Device::catch_up);
        if self.host.run().is_none() && self.rng.u8(..3) > 0 {
            self.host.start_watcher();
        }
        match choice {
            0..10 => self.round(),
            10..22 => {
                time::pass(self.rng.i64(1..7_000));
                self.plan();
            }
            22..30 => {
                let datagrams =
                    if self.rng.u8(..4) == 0 { self.rng.usize(..6) } else { usize::MAX };
                self.attest(place, datagrams);
            }
            30..50 => {
                let Some(place) = self.busy() else { return };
                let most = *self.rng.choice(&[16, 16, 60]).unwrap();
                let datagrams = if self.rng.bool() { self.rng.usize(..most) } else { usize::MAX };
                let end = if self.rng.u8(..4) == 0 { End::Silence } else { End::Kill };
                self.run_job(place, datagrams, end);
            }
            50..57 => self.queue_job(place),
            57..64 => self.steer_rollout(),
            64..69 => self.change_secret(place),
            69..72 => self.acknowledge(HONEST),
            72..74 => self.withdraw_something(place),
            74..77 => self.enrol(place),
            77..80 => self.back_up(),
            80..82 => self.restore(),
            82..83 => self.trim(),
            83..87 => (0..self.rng.u8(1..=2)).for_each(|_| self.devices[HONEST].write()),
            87..93 => self.disturb_device(place),
            _ => self.disturb_host(),
        }
        self.check(false);
    }

    /// Lets some seconds pass, in which the watcher attests every device.
    fn round(&mut self) {
        time::pass(self.rng.i64(3_000..8_000));
        self.plan();
        for place in 0..DEVICES {
            self.check(false);
            self.devices[place].catch_up();
            self.attest(place, usize::MAX);
        }
        self.check(false);
        self.plan();
        self.check(false);
    }

    fn disturb_device(&mut self, place: usize) {
        let device = &mut self.devices[place];
        let truth = &mut self.truths[place];
        let choice = self.rng.u8(..8);
        self.trace.push(format!("  disturbance {choice}"));
        match choice {
            0 => device.hardware.switch_off(),
            1 => {
                device.insert_first_card();
                truth.may_have_rebooted = true;
                // The card had the record of the failed trials.
                truth.effects.clear();
            }
            2 | 3 => device.wear_card(&mut self.rng),
            _ => {
                let release = &device.release().id;
                device.hardware.reboot();
                truth.was_power_cycled = true;
                truth.may_have_rebooted |= device.release().id != *release;
            }
        }
    }

    fn disturb_host(&mut self) {
        match self.rng.u8(..8) {
            0 => self.host.stop_watcher(),
            1 => {
                self.host.close();
                time::reboot_host(self.rng.i64(10_000..2 * HOUR_MS), self.rng.i64(10_000..200_000));
            }
            2 => time::pass(self.rng.i64(0..2 * EXPIRY_MS)),
            _ => {
                let step_ms =
                    self.rng.choice([HOUR_MS / 6, 2 * HOUR_MS, 365 * 24 * HOUR_MS]).unwrap();
                time::step_calendar(if self.rng.bool() { step_ms } else { -step_ms });
            }
        }
    }

    /// Stops all faults, and checks that every job then ends.
    fn settle(&mut self) {
        self.automatic_action = None;
        self.host.stop_watcher();
        self.host.start_watcher();
        for place in 0..DEVICES {
            self.enrol(place);
            self.devices[place].hardware.card().unwrap().failing = 0..0;
            self.devices[place].hardware.reboot();
            self.truths[place].may_have_rebooted = true;
        }
        self.check(false);
        for _ in 0..10 * DEVICES {
            let Some(place) = self.busy() else { break };
            if self.host.run().is_none() {
                self.host.start_watcher();
            }
            self.run_job(place, usize::MAX, End::Silence);
            self.check(false);
        }
        assert_eq!(self.busy(), None, "a job never ends");
    }
}

/// Returns the seeds to run. `HYDRA_SEEDS=7..8` repeats one history.
fn seeds() -> Range<u64> {
    match std::env::var("HYDRA_SEEDS") {
        Ok(range) => {
            let (start, end) =
                range.split_once("..").expect("HYDRA_SEEDS is a range, such as 7..8");
            start.parse().unwrap()..end.parse().unwrap()
        }
        Err(_) if std::env::var_os("HYDRA_SOAK").is_some() => 0..10_000,
        Err(_) => 0..SHORT_RUN,
    }
}

const SHORT_RUN: u64 = 60;

#[test]
fn no_result_claims_too_much_and_nothing_comes_back_or_is_lost() {
    let seeds = seeds();
    let next = AtomicU64::new(seeds.start);
    let seen = Mutex::new(Seen::new());
    let run = |seed| {
        let mut history = History::new(seed);
        (0..STEPS).for_each(|_| history.step());
        history.settle();
        for (thing, count) in &history.seen {
            *seen.lock().unwrap().entry(thing.clone()).or_default() += count;
        }
    };
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed} failed");
        }
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let seen = seen.into_inner().unwrap();
    println!("{seen:#?}");
    if seeds.end - seeds.start >= SHORT_RUN {
        for thing in [
            "trusted",
            "compromised",
            "reset done",
            "heal done",
            "erase done",
            "update done",
            "update rolled back",
            "update unreachable",
            "killed in a job",
            "evidence recorded by a command",
            "wave passed",
            "reboot alert",
            "restore, whole",
            "restore, damaged",
            "restore, missing",
            "restore, by hand",
            "restore, without a ledger",
        ] {
            assert!(seen.get(thing).is_some_and(|count| *count >= 3), "too few of {thing}");
        }
    }
}
