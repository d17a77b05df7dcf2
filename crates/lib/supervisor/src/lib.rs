//! Records crashes and paces restarts.
//!
//! The fault handler outranks the control loop, so a restart is done in small steps, and a domain
//! that keeps crashing is restarted only so often.
#![no_std]

mod call;

pub use call::{Call, Condition};

use core::ops::Range;

use hydra_manifest::{Child, MAX_CHILDREN};
use hydra_protocol::{Fault, Health};
use hydra_rate::RateLimit;

/// The long-run time between restarts of one domain. Crashing can then cost about a thousandth of
/// the core.
pub const RESTART_INTERVAL_NS: u64 = 10_000_000;

/// Restarts that need not wait, so that an isolated crash costs a control loop one tick at most.
pub const RESTART_BURST: u32 = 4;

/// Pages reset in one step: all of a small control loop's state.
pub const PAGES_PER_STEP: usize = 8;

/// A bounded piece of a restart.
pub struct Step<'a> {
    /// The domain.
    pub child: &'a Child,
    /// The pages of its state to reset now.
    pub pages: Range<usize>,
    /// Whether they are the last, so that the domain is to be started.
    pub start: bool,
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
    limit: RateLimit,
}

/// Watches over the fault handler's children.
pub struct Supervisor<'a> {
    children: &'a [Child],
    watches: [Watch; MAX_CHILDREN],
    /// Where the search for work starts, so that no domain's crashes keep another down.
    turn: usize,
    health: Health,
}

impl<'a> Supervisor<'a> {
    /// A supervisor of running children.
    pub fn new(children: &'a [Child]) -> Self {
        let limit = RateLimit::new(RESTART_INTERVAL_NS, RESTART_BURST);
        let watches = [Watch { state: State::Idle, crashes: 0, has_crashed: false, limit }; _];
        Self { children, watches, turn: 0, health: Health::default() }
    }

    /// The crashes so far.
    pub fn health(&self) -> Health {
        self.health
    }

    /// Records a crash, and returns how many this domain has had. `None` for an unknown id.
    pub fn crashed(&mut self, id: u8, fault: Fault) -> Option<u32> {
        let mut watches = self.children.iter().zip(&mut self.watches);
        let (child, watch) = watches.find(|(child, _)| child.id == u64::from(id))?;
        (watch.crashes, watch.has_crashed) = (watch.crashes.saturating_add(1), true);
        if child.state_pages != 0 {
            watch.state = State::Waiting;
        }
        self.health.crashes = self.health.crashes.get().saturating_add(1).into();
        self.health.crashed |= 1 << id;
        (self.health.last_domain, self.health.last_fault) = (id, fault as u8);
        Some(watch.crashes)
    }

    /// Notes that these children have been stopped. Any restart waits for [`Self::release`].
    pub fn halt(&mut self, set: u64) {
        self.each_of(set).for_each(|watch| watch.state = State::Halted);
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

    /// Whether a restart is unfinished, so that [`Self::step`] must be called again later.
    pub fn is_busy(&self) -> bool {
        self.watches[..self.children.len()].iter().any(|watch| watch.state != State::Idle)
    }

    /// The next piece of work, if any is due.
    pub fn step(&mut self, now_ns: u64) -> Option<Step<'a>> {
        for _ in self.children {
            self.turn = (self.turn + 1) % self.children.len();
            let (child, watch) = (&self.children[self.turn], &mut self.watches[self.turn]);
            let done = match watch.state {
                State::Waiting if watch.limit.admit(now_ns) => 0,
                State::Resetting(done) => done,
                State::Waiting | State::Halted | State::Idle => continue,
            };
            let total = child.state_pages.get() as usize;
            let pages = done..total.min(done + PAGES_PER_STEP);
            let start = pages.end == total;
            watch.state = if start { State::Idle } else { State::Resetting(pages.end) };
            if start && core::mem::take(&mut watch.has_crashed) {
                self.health.restarts = self.health.restarts.get().saturating_add(1).into();
            }
            return Some(Step { child, pages, start });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    fn child(id: u64, state_pages: u64) -> Child {
        Child { id: id.into(), state_pages: state_pages.into(), ..Child::new_zeroed() }
    }

    fn step(supervisor: &mut Supervisor, now_ns: u64) -> Option<(u64, Range<usize>, bool)> {
        supervisor.step(now_ns).map(|step| (step.child.id.get(), step.pages, step.start))
    }

    #[test]
    fn large_restarts_go_in_steps_and_take_turns() {
        let children = [child(5, 18), child(2, 3)];
        let mut supervisor = Supervisor::new(&children);
        assert_eq!(supervisor.crashed(5, Fault::Read), Some(1));
        assert_eq!(step(&mut supervisor, 0), Some((5, 0..8, false)));
        assert_eq!(supervisor.crashed(2, Fault::Write), Some(1));
        assert_eq!(step(&mut supervisor, 0), Some((2, 0..3, true)));
        assert_eq!(step(&mut supervisor, 0), Some((5, 8..16, false)));
        assert!(supervisor.is_busy());
        assert_eq!(step(&mut supervisor, 0), Some((5, 16..18, true)));
        assert!(!supervisor.is_busy());

        let health = supervisor.health();
        assert_eq!((health.crashes.get(), health.restarts.get()), (2, 2));
        assert_eq!((health.crashed.get(), health.last_domain), (0b10_0100, 2));
    }

    #[test]
    fn a_halt_holds_back_a_restart_under_way_and_is_no_crash() {
        let children = [child(0, 9), child(1, 1)];
        let mut supervisor = Supervisor::new(&children);
        supervisor.crashed(0, Fault::Read);
        assert_eq!(step(&mut supervisor, 0), Some((0, 0..8, false)));
        supervisor.halt(0b11);
        assert_eq!(step(&mut supervisor, 0), None);
        supervisor.release(0b11);
        let steps = [(); 3].map(|()| step(&mut supervisor, 0).unwrap());
        assert_eq!(steps, [(1, 0..1, true), (0, 0..8, false), (0, 8..9, true)]);
        assert_eq!((supervisor.health().crashes.get(), supervisor.health().restarts.get()), (1, 1));
    }

    #[test]
    fn a_crash_loop_is_paced() {
        let children = [child(0, 1)];
        let mut supervisor = Supervisor::new(&children);
        supervisor.crashed(0, Fault::Exception);
        for millisecond in 0..1000 {
            while supervisor.step(millisecond * 1_000_000).is_some() {
                supervisor.crashed(0, Fault::Exception);
            }
        }
        assert_eq!(supervisor.health().restarts, 99 + RESTART_BURST);
    }

    #[test]
    fn a_domain_without_restart_is_recorded_and_stays_down() {
        let children = [child(1, 0)];
        let mut supervisor = Supervisor::new(&children);
        assert_eq!([1, 200].map(|id| supervisor.crashed(id, Fault::Read)), [Some(1), None]);
        assert_eq!((step(&mut supervisor, 0), supervisor.is_busy()), (None, false));
        assert_eq!(supervisor.health().crashes, 1);
    }
}
