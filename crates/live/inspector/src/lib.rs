//! Checks each domain's live state against the tables that `hydra-image` derived from its program,
//! and keeps a record of what it finds until the next boot.
//!
//! This crate runs in the inspector domain. `docs/design/live-state.md` explains why no healthy
//! domain fails these checks, wherever it is interrupted and whatever bytes it has been sent.
#![no_std]

mod data;
mod domain;
mod schedule;
mod thread;

pub use domain::State;

use hydra_manifest::live::{Snapshot, Tables};
use hydra_protocol::{AnomalyRecord, LiveSummary};

use domain::Check;
use schedule::Schedule;

/// What the inspector needs from the machine that it runs on.
pub trait Machine {
    fn now_ns(&self) -> u64;

    /// Returns a thread's registers, and has its stack copied for [`Self::stack_word`].
    fn snapshot(&mut self, id: u8) -> Option<Snapshot>;

    /// Returns a bit for the id of each domain that has crashed since the last call, and lets the
    /// domains that the last call returned be restarted.
    fn take_crashes(&mut self) -> u64;

    /// Returns a word of the latest copy of a stack.
    fn stack_word(&self, index: usize) -> u64;

    /// Reads the aligned word at an address in one of the inspector's windows.
    fn word(&self, address: u64) -> u64;

    /// Leaves the summary where attest reads it for each report.
    fn publish(&mut self, summary: LiveSummary);
}

pub struct Inspector<'a> {
    /// The encoded [`Tables`] of all domains.
    tables: &'a [u8],
    states: &'a mut [State],
    /// The copies of the data that rules declare constant.
    constants: &'a mut [u8],
    /// The number of anomalies in this boot.
    anomalies: u32,
    schedule: Schedule,
}

impl<'a> Inspector<'a> {
    /// Creates the inspector for one boot. `states` must be blank, with an entry for each domain.
    pub fn new(
        tables: &'a [u8],
        states: &'a mut [State],
        constants: &'a mut [u8],
        machine: &mut impl Machine,
    ) -> Self {
        let schedule = Schedule::default();
        let mut inspector = Self { tables, states, constants, anomalies: 0, schedule };
        // Nothing is checked yet, but the first summary must say which rules await `init`.
        inspector.check_where(machine, |_, _| false);
        inspector
    }

    /// Makes the instants of the checks between attestations depend on a secret.
    pub fn seed(&mut self, seed: [u8; 32]) {
        self.schedule.seed(seed);
    }

    /// Checks the domains whose programs have any of these regions. Returns the regions of all
    /// programs that have had an anomaly in this boot.
    pub fn check(&mut self, regions: u128, machine: &mut impl Machine) -> u128 {
        self.check_where(machine, |tables, _| tables.target.regions.get() & regions != 0);
        Tables::all(self.tables)
            .zip(&*self.states)
            .filter(|(_, state)| state.record.number != 0)
            .fold(0, |regions, (tables, _)| regions | tables.target.regions.get())
    }

    /// Checks the domains that have just crashed, before a restart wipes their state.
    pub fn check_crashed(&mut self, machine: &mut impl Machine) {
        while let ids @ 1.. = machine.take_crashes() {
            self.check_where(machine, |Tables { target, .. }, _| {
                target.has_thread != 0 && ids >> target.id & 1 == 1
            });
        }
    }

    /// Does the work that is due at a tick of 10 ms. If a round is due too, returns how often the
    /// caller must sleep for a tenth of a tick, before it calls [`Self::check_round`].
    pub fn tick(&mut self, machine: &mut impl Machine) -> Option<u16> {
        let now_ns = machine.now_ns();
        if self.schedule.has_starters {
            self.check_where(machine, |tables, state| state.is_learning(tables, now_ns));
        }
        self.schedule.tick()
    }

    /// Checks every domain, and draws the instant of the next round.
    pub fn check_round(&mut self, machine: &mut impl Machine) {
        let work = self.check_where(machine, |_, _| true);
        self.schedule.plan(work);
    }

    /// Returns the record of the domain with this index.
    pub fn record(&self, index: usize) -> Option<&AnomalyRecord> {
        self.states.get(index).map(|state| &state.record)
    }

    /// Checks the wanted domains, and publishes the summary. Returns the work, in steps of a walk.
    fn check_where<M: Machine>(
        &mut self,
        machine: &mut M,
        is_wanted: impl Fn(&Tables, &State) -> bool,
    ) -> u64 {
        let now_ns = machine.now_ns();
        let mut work = 0;
        let mut is_open = false;
        let mut awaits_init = false;
        self.schedule.has_starters = false;
        for (tables, state) in Tables::all(self.tables).zip(&mut *self.states) {
            if is_wanted(&tables, state) {
                let constants = &mut self.constants[tables.target.constants.range()];
                let mut check = Check { tables, state, constants, machine, now_ns, work: 0 };
                let found = check.run();
                work += check.work;
                if let Some(record) = found {
                    self.anomalies = self.anomalies.saturating_add(1);
                    state.record = AnomalyRecord { number: self.anomalies.into(), ..record };
                }
            }
            self.schedule.has_starters |= state.is_learning(&tables, now_ns);
            is_open |= state.record.is_open != 0;
            awaits_init |= tables.target.constants.count != 0 && !state.has_left_init();
        }
        machine.publish(LiveSummary::new(self.anomalies, is_open, awaits_init));
        work
    }
}
