//! Records crashes and paces restarts. The fault handler and the simulator run this logic.
//!
//! The fault handler has a higher priority than the control loop. A restart is therefore done in
//! small steps, and the restarts of a domain that keeps crashing are rate-limited.
#![no_std]

mod call;
#[cfg(test)]
mod tests;

pub use call::{Call, Condition};

use core::ops::Range;

use hydra_manifest::{Child, MAX_CHILDREN};
use hydra_protocol::{CrashLog, CrashRecord, Fault, Faults, Health, Remedy, Symptom};
use hydra_rate::RateLimit;

/// The average time between restarts of one domain. A crash loop then costs about 0.1% of a core.
pub const RESTART_INTERVAL_NS: u64 = 10_000_000;

/// The restarts that may come without a wait, so that a lone crash costs at most one tick.
pub const RESTART_BURST: u32 = 4;

/// The number of pages that one step resets, which covers a small control loop's whole state.
pub const PAGES_PER_STEP: usize = 8;

/// How long a crashed domain's faults go straight to its own parent. The domain must run and repeat
/// the fault within this time, or the same crash is counted again.
pub const HAND_OVER_NS: u64 = 1_000_000_000;

/// A bounded piece of a restart.
pub struct Step<'a> {
    pub child: &'a Child,
    /// The pages of the domain's state to reset now.
    pub pages: Range<usize>,
    /// Whether these pages are the last, so that the domain is to be started.
    pub start: bool,
    /// Whether the restart follows a heal or an erase, and not only a crash.
    pub was_halted: bool,
}

/// What has happened to one domain in this boot.
pub struct History {
    /// How often the domain has been started afresh.
    pub starts: u32,
    pub crashes: u32,
    /// Whether a restart or the recovery domain is changing the domain's memory.
    pub is_being_rewritten: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The domain is running, or is down for good.
    Idle,
    /// The domain is stopped while the recovery domain rewrites its memory.
    Halted,
    /// The domain has crashed or been rewritten, and waits for its restart to begin.
    Waiting,
    /// The restart is under way, and has reset this many pages.
    Resetting(usize),
}

#[derive(Clone, Copy)]
struct ChildStatus {
    state: State,
    starts: u32,
    crashes: u32,
    /// Whether the next start follows a crash, and so counts as a restart.
    has_crashed: bool,
    /// Whether the recovery domain has stopped the child since its last start.
    was_halted: bool,
    /// The time until which the child's faults go to its own parent.
    handed_over_until_ns: u64,
    limit: RateLimit,
}

/// Watches over the fault handler's children, and records the crashes of the other domains.
pub struct Supervisor<'a> {
    children: &'a [Child],
    statuses: [ChildStatus; MAX_CHILDREN],
    /// Only this many children at the start can be restartable, so write traps skip the others.
    restartable_end: usize,
    /// The child served last. Round robin keeps one crash loop from starving other restarts.
    last_served: usize,
    /// Bit `n` is set while the faults of the domain with id `n` go to its own parent.
    handed_over: u64,
    first_crash: CrashRecord,
    log: CrashLog,
}

impl<'a> Supervisor<'a> {
    /// Creates a supervisor for children that are all running.
    pub fn new(children: &'a [Child]) -> Self {
        let limit = RateLimit::new(RESTART_INTERVAL_NS, RESTART_BURST);
        let status = ChildStatus {
            state: State::Idle,
            starts: 0,
            crashes: 0,
            has_crashed: false,
            was_halted: false,
            handed_over_until_ns: 0,
            limit,
        };
        let last = children.iter().rposition(|child| child.state_pages != 0);
        Self {
            children,
            statuses: [status; _],
            restartable_end: last.map_or(0, |index| index + 1),
            last_served: 0,
            handed_over: 0,
            first_crash: CrashRecord::default(),
            log: CrashLog::default(),
        }
    }

    pub fn health(&self) -> Health {
        self.log.health
    }

    /// Returns the counts of crashes, with the record of the latest.
    pub fn log(&self) -> CrashLog {
        self.log
    }

    /// Returns the reply for the recovery domain. The caller fills in `awaited`.
    pub fn condition(&self) -> Condition {
        Condition {
            crashes: self.log.health.crashes,
            is_restarting: self.is_busy().into(),
            first_crash: self.first_crash,
            crashed: self.log.health.crashed,
            awaited: 0.into(),
        }
    }

    pub fn child(&self, id: u8) -> Option<&'a Child> {
        self.children.iter().find(|child| child.id == u64::from(id))
    }

    pub fn history(&self, id: u8) -> Option<History> {
        let index = self.children.iter().position(|child| child.id == u64::from(id))?;
        let ChildStatus { state, starts, crashes, was_halted, .. } = self.statuses[index];
        let is_being_rewritten = was_halted || matches!(state, State::Resetting(_));
        Some(History { starts, crashes, is_being_rewritten })
    }

    /// Records a crash. Returns the domain's count of crashes, or `None` if its id is unknown.
    pub fn crashed(&mut self, crash: CrashRecord) -> Option<u32> {
        self.record(crash, 1)
    }

    /// Records new failures of the replicated domain `id` as crashes. A failure is a time that the
    /// copies had no majority, so that the voter restarted or stopped them.
    pub fn read_voter(&mut self, id: u8, faults: &Faults) {
        let ends = [Remedy::Restarted as u8, Remedy::Stopped as u8];
        let fatal = faults.latest.iter().filter(|found| ends.contains(&found.remedy));
        let latest = fatal.max_by_key(|found| found.number.get()).copied().unwrap_or_default();
        let has_stopped = latest.remedy == Remedy::Stopped as u8;
        let total = faults.restarts.get().saturating_add(has_stopped.into());
        let known = self.statuses_of(1 << id).next().map_or(total, |status| status.crashes);
        if total <= known {
            return;
        }
        // With any other symptom, the address may point to data and not to an instruction.
        let is_pc = latest.symptom == Symptom::CommonCrash as u8;
        let pc = if is_pc { latest.address } else { 0.into() };
        let fault = Fault::NoMajority as u8;
        self.record(CrashRecord { domain: id, fault, pc, address: 0.into() }, total - known);
        self.count_restarts(total - known - u32::from(has_stopped));
    }

    fn record(&mut self, crash: CrashRecord, count: u32) -> Option<u32> {
        let mut statuses = self.children.iter().zip(&mut self.statuses);
        let (child, status) = statuses.find(|(child, _)| child.id == u64::from(crash.domain))?;
        status.crashes = status.crashes.saturating_add(count);
        status.has_crashed = true;
        if child.state_pages != 0 {
            status.state = State::Waiting;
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
        Some(status.crashes)
    }

    fn count_restarts(&mut self, count: u32) {
        self.log.health.restarts = self.log.health.restarts.get().saturating_add(count).into();
    }

    /// Notes that a domain's faults now go to its own parent.
    pub fn handed_to_parent(&mut self, id: u8, now_ns: u64) {
        self.handed_over |= 1 << id;
        self.statuses_of(1 << id)
            .for_each(|status| status.handed_over_until_ns = now_ns + HAND_OVER_NS);
    }

    /// Returns the id of a domain whose faults should now go to the fault handler again.
    pub fn take_back(&mut self, now_ns: u64) -> Option<u8> {
        let set = Some(self.handed_over).filter(|set| *set != 0)?;
        let (child, _) = self.children.iter().zip(&self.statuses).find(|(child, status)| {
            set >> child.id.get() & 1 == 1 && status.handed_over_until_ns <= now_ns
        })?;
        self.handed_over &= !(1 << child.id.get());
        Some(child.id.get() as u8)
    }

    /// Returns whether [`Self::step`] or [`Self::take_back`] must be called again later.
    pub fn needs_tick(&self) -> bool {
        self.handed_over != 0 || self.is_busy()
    }

    /// Notes that the children in `set` have been stopped. Any restart waits for [`Self::release`].
    pub fn halt(&mut self, set: u64) {
        for status in self.statuses_of(set) {
            status.state = State::Halted;
            status.was_halted = true;
        }
    }

    /// Queues the children in `set` for a restart.
    pub fn release(&mut self, set: u64) {
        self.statuses_of(set).for_each(|status| status.state = State::Waiting);
    }

    /// Returns a bit for the id of each child that can be restarted.
    pub fn restartable(&self) -> u64 {
        let children = self.children.iter().filter(|child| child.state_pages != 0);
        children.fold(0, |set, child| set | 1 << child.id.get())
    }

    fn statuses_of(&mut self, set: u64) -> impl Iterator<Item = &mut ChildStatus> {
        let statuses = self.children.iter().zip(&mut self.statuses);
        statuses.filter(move |(child, _)| set >> child.id.get() & 1 == 1).map(|(_, status)| status)
    }

    pub fn is_busy(&self) -> bool {
        self.statuses[..self.restartable_end].iter().any(|status| status.state != State::Idle)
    }

    /// Returns the next step of a restart, if one is due.
    pub fn step(&mut self, now_ns: u64) -> Option<Step<'a>> {
        for _ in 0..self.restartable_end {
            self.last_served = (self.last_served + 1) % self.restartable_end;
            let child = &self.children[self.last_served];
            let status = &mut self.statuses[self.last_served];
            let done = match status.state {
                State::Waiting if status.limit.admit(now_ns) => 0,
                State::Resetting(done) => done,
                State::Waiting | State::Halted | State::Idle => continue,
            };
            let total = child.state_pages.get() as usize;
            let pages = done..total.min(done + PAGES_PER_STEP);
            let start = pages.end == total;
            status.state = if start { State::Idle } else { State::Resetting(pages.end) };
            let was_halted = status.was_halted;
            status.was_halted &= !start;
            status.starts = status.starts.wrapping_add(start.into());
            if start && core::mem::take(&mut status.has_crashed) {
                self.count_restarts(1);
            }
            return Some(Step { child, pages, start, was_halted });
        }
        None
    }
}
