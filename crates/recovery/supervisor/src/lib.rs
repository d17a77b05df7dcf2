//! Records crashes and paces restarts.
//!
//! The fault handler outranks the control loop, so a restart is done in small steps, and a domain
//! that keeps crashing is restarted only so often.
#![no_std]

mod call;
#[cfg(test)]
mod tests;

pub use call::{Call, Condition};

use core::ops::Range;

use hydra_manifest::{Child, MAX_CHILDREN};
use hydra_protocol::{CrashLog, CrashRecord, Fault, Faults, Health, Remedy, Symptom};
use hydra_rate::RateLimit;

/// The long-run time between restarts of one domain. Crashing can then cost about a thousandth of
/// the core.
pub const RESTART_INTERVAL_NS: u64 = 10_000_000;

/// Restarts that need not wait, so that an isolated crash costs a control loop one tick at most.
pub const RESTART_BURST: u32 = 4;

/// Pages reset in one step: all of a small control loop's state.
pub const PAGES_PER_STEP: usize = 8;

/// How long a domain's faults go straight to its own parent after a crash. The domain has to run
/// once in this time, to repeat the fault, or that crash is counted again.
pub const HAND_OVER_NS: u64 = 1_000_000_000;

/// A bounded piece of a restart.
pub struct Step<'a> {
    /// The domain.
    pub child: &'a Child,
    /// The pages of its state to reset now.
    pub pages: Range<usize>,
    /// Whether they are the last, so that the domain is to be started.
    pub start: bool,
    /// Whether the restart follows a heal or an erase, and not only a crash.
    pub was_halted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Running, or down for good.
    Idle,
    /// Stopped while its memory is rewritten.
    Halted,
    /// Crashed or rewritten, and waiting for its turn.
    Waiting,
    /// This many pages have been reset.
    Resetting(usize),
}

#[derive(Clone, Copy)]
struct Watch {
    state: State,
    crashes: u32,
    /// Whether its next start follows a crash, and so counts as a restart.
    has_crashed: bool,
    /// Whether the recovery domain has stopped it since its last start.
    was_halted: bool,
    /// While its faults go to its own parent, the time at which they are taken back.
    handed_over_until_ns: u64,
    limit: RateLimit,
}

/// Watches over the fault handler's children, and records the crashes of the other domains.
pub struct Supervisor<'a> {
    children: &'a [Child],
    watches: [Watch; MAX_CHILDREN],
    /// No domain after this many can be restarted. A write trap should not pay for looking at those.
    restarted: usize,
    /// Where the search for work starts, so that no domain's crashes keep another down.
    turn: usize,
    /// A bit for each id whose faults go to its own parent at present.
    handed_over: u64,
    first_crash: CrashRecord,
    log: CrashLog,
}

impl<'a> Supervisor<'a> {
    /// A supervisor of running children.
    pub fn new(children: &'a [Child]) -> Self {
        let limit = RateLimit::new(RESTART_INTERVAL_NS, RESTART_BURST);
        let watch = Watch {
            state: State::Idle,
            crashes: 0,
            has_crashed: false,
            was_halted: false,
            handed_over_until_ns: 0,
            limit,
        };
        let last = children.iter().rposition(|child| child.state_pages != 0);
        Self {
            children,
            watches: [watch; _],
            restarted: last.map_or(0, |index| index + 1),
            turn: 0,
            handed_over: 0,
            first_crash: CrashRecord::default(),
            log: CrashLog::default(),
        }
    }

    /// The crashes so far.
    pub fn health(&self) -> Health {
        self.log.health
    }

    /// The same, with the latest crash.
    pub fn log(&self) -> CrashLog {
        self.log
    }

    /// What the recovery domain is told, but for the awaited reports of health.
    pub fn condition(&self) -> Condition {
        Condition {
            crashes: self.log.health.crashes,
            is_restarting: self.is_busy().into(),
            first_crash: self.first_crash,
            crashed: self.log.health.crashed,
            awaited: 0.into(),
        }
    }

    /// The domain with this id.
    pub fn child(&self, id: u8) -> Option<&'a Child> {
        self.children.iter().find(|child| child.id == u64::from(id))
    }

    /// Records a crash, and returns how many this domain has had. `None` for an unknown id.
    pub fn crashed(&mut self, crash: CrashRecord) -> Option<u32> {
        self.record(crash, 1)
    }

    /// Records what a voter's record shows anew: each time that the copies of the domain with this
    /// id had no majority, so that the voter started them afresh or stopped them.
    pub fn read_voter(&mut self, id: u8, faults: &Faults) {
        let ends = [Remedy::Restarted as u8, Remedy::Stopped as u8];
        let fatal = faults.latest.iter().filter(|found| ends.contains(&found.remedy));
        let latest = fatal.max_by_key(|found| found.number.get()).copied().unwrap_or_default();
        let has_stopped = latest.remedy == Remedy::Stopped as u8;
        let total = faults.restarts.get().saturating_add(has_stopped.into());
        let known = self.each_of(1 << id).next().map_or(total, |watch| watch.crashes);
        if total <= known {
            return;
        }
        // Under the other symptoms the address may be that of data.
        let is_pc = latest.symptom == Symptom::CommonCrash as u8;
        let pc = if is_pc { latest.address } else { 0.into() };
        let fault = Fault::NoMajority as u8;
        self.record(CrashRecord { domain: id, fault, pc, address: 0.into() }, total - known);
        self.count_restarts(total - known - u32::from(has_stopped));
    }

    fn record(&mut self, crash: CrashRecord, count: u32) -> Option<u32> {
        let mut watches = self.children.iter().zip(&mut self.watches);
        let (child, watch) = watches.find(|(child, _)| child.id == u64::from(crash.domain))?;
        watch.crashes = watch.crashes.saturating_add(count);
        watch.has_crashed = true;
        if child.state_pages != 0 {
            watch.state = State::Waiting;
        }
        let CrashLog { health, latest } = &mut self.log;
        if health.crashes == 0 {
            self.first_crash = crash;
        }
        *latest = crash;
        health.crashes = health.crashes.get().saturating_add(count).into();
        health.crashed |= 1 << crash.domain;
        health.last_domain = crash.domain;
        health.last_fault = crash.fault;
        Some(watch.crashes)
    }

    fn count_restarts(&mut self, count: u32) {
        self.log.health.restarts = self.log.health.restarts.get().saturating_add(count).into();
    }

    /// Notes that a domain's faults now go to its own parent.
    pub fn handed_to_parent(&mut self, id: u8, now_ns: u64) {
        self.handed_over |= 1 << id;
        self.each_of(1 << id).for_each(|watch| watch.handed_over_until_ns = now_ns + HAND_OVER_NS);
    }

    /// The id of a domain whose faults are due to come to the fault handler again.
    pub fn take_back(&mut self, now_ns: u64) -> Option<u8> {
        let set = Some(self.handed_over).filter(|set| *set != 0)?;
        let (child, _) = self.children.iter().zip(&self.watches).find(|(child, watch)| {
            set >> child.id.get() & 1 == 1 && watch.handed_over_until_ns <= now_ns
        })?;
        self.handed_over &= !(1 << child.id.get());
        Some(child.id.get() as u8)
    }

    /// Whether [`Self::step`] or [`Self::take_back`] must be called again later.
    pub fn needs_tick(&self) -> bool {
        self.handed_over != 0 || self.is_busy()
    }

    /// Notes that these children have been stopped. Any restart waits for [`Self::release`].
    pub fn halt(&mut self, set: u64) {
        for watch in self.each_of(set) {
            watch.state = State::Halted;
            watch.was_halted = true;
        }
    }

    /// Has them start afresh.
    pub fn release(&mut self, set: u64) {
        self.each_of(set).for_each(|watch| watch.state = State::Waiting);
    }

    /// The children that can be restarted, as a set.
    pub fn restartable(&self) -> u64 {
        let children = self.children.iter().filter(|child| child.state_pages != 0);
        children.fold(0, |set, child| set | 1 << child.id.get())
    }

    fn each_of(&mut self, set: u64) -> impl Iterator<Item = &mut Watch> {
        let watches = self.children.iter().zip(&mut self.watches);
        watches.filter(move |(child, _)| set >> child.id.get() & 1 == 1).map(|(_, watch)| watch)
    }

    /// Whether a restart is unfinished.
    pub fn is_busy(&self) -> bool {
        self.watches[..self.restarted].iter().any(|watch| watch.state != State::Idle)
    }

    /// The next piece of work, if any is due.
    pub fn step(&mut self, now_ns: u64) -> Option<Step<'a>> {
        for _ in 0..self.restarted {
            self.turn = (self.turn + 1) % self.restarted;
            let child = &self.children[self.turn];
            let watch = &mut self.watches[self.turn];
            let done = match watch.state {
                State::Waiting if watch.limit.admit(now_ns) => 0,
                State::Resetting(done) => done,
                State::Waiting | State::Halted | State::Idle => continue,
            };
            let total = child.state_pages.get() as usize;
            let pages = done..total.min(done + PAGES_PER_STEP);
            let start = pages.end == total;
            watch.state = if start { State::Idle } else { State::Resetting(pages.end) };
            let was_halted = watch.was_halted;
            watch.was_halted &= !start;
            if start && core::mem::take(&mut watch.has_crashed) {
                self.count_restarts(1);
            }
            return Some(Step { child, pages, start, was_halted });
        }
        None
    }
}
