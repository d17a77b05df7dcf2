//! Runs the copies to their next exit, and votes on it.

use hydra_protocol::Symptom;

use crate::sets::Copies;
use crate::{Arrival, Exit, Machine, NoMajority, Resume, Voter};

impl<M: Machine> Voter<'_, M> {
    /// Resumes the live copies, and returns the exit that a majority of them made.
    #[inline(never)]
    pub(crate) fn round(&mut self, how: &Resume) -> Result<Exit, NoMajority> {
        self.gather(how);
        let majority = self.live.majority(|a, b| self.exits[a] == self.exits[b]);
        if majority != Some(self.live) {
            self.judge_exits(majority)?;
        }
        Ok(self.exits[self.live.lowest()])
    }

    /// Has the copies run one of the routines that `hydra-image` gives them.
    pub(crate) fn run_routine(&mut self, pc: u64) -> Result<(), NoMajority> {
        match self.round(&Resume::At { pc, sp: self.settings.save_area.get() })? {
            Exit::Syscall(_) => Ok(()),
            _ => Err(NoMajority::at(pc, Symptom::CommonCrash)),
        }
    }

    /// Waits until every live copy has stopped.
    ///
    /// Copies that share a core run one after another, which takes the fewest system calls. A tick
    /// starts all the rest, so that a hung copy delays no other. The timeout counts only while a
    /// single copy is unfinished, so an event may take any time if the copies agree.
    #[inline(always)]
    fn gather(&mut self, how: &Resume) {
        let mut unstarted = self.live;
        let mut unfinished = self.live;
        let mut are_started_together = self.settings.is_spread != 0;
        let mut lag = 0;
        while !unfinished.is_empty() {
            if are_started_together {
                unstarted.by_ref().for_each(|copy| self.machine.resume(copy, how));
            }
            let next = if unstarted == unfinished { unstarted.next() } else { None };
            match self.machine.wait(next.map(|copy| (copy, how)), &mut self.exits) {
                Arrival::Stopped(copy) => unfinished = unfinished.without(copy),
                Arrival::Notified(channels) if self.note_channels(channels) => {
                    are_started_together = true;
                    lag += u32::from(unfinished.count() == 1);
                    if lag >= self.settings.timeout_ticks.get() {
                        return self.stop_laggard(unfinished.lowest());
                    }
                }
                Arrival::Notified(_) => {}
            }
        }
    }

    /// Saves notifications for the copies. Returns whether one of them was a tick.
    pub(crate) fn note_channels(&mut self, channels: u64) -> bool {
        let tick = channels & 1 << self.settings.tick;
        self.pending |= channels ^ tick;
        self.upkeep.ticks += u32::from(tick != 0);
        tick != 0
    }

    #[cold]
    fn stop_laggard(&mut self, copy: usize) {
        self.machine.suspend(copy);
        self.exits[copy] = Exit::Hang { pc: self.machine.registers(copy)[0] };
    }

    #[cold]
    fn judge_exits(&mut self, majority: Option<Copies>) -> Result<(), NoMajority> {
        let blame = |copy: usize| {
            let (symptom, address) = match self.exits[copy] {
                Exit::Hang { pc } => (Symptom::Hang, pc),
                Exit::Crash { pc } => (Symptom::Crash, pc),
                Exit::Touch { pc, address, is_write } if !self.can_open(address, is_write) => {
                    (Symptom::Crash, pc)
                }
                _ => return NoMajority::at(0, Symptom::Behaviour),
            };
            NoMajority { symptom, copy: Some(copy), address }
        };
        let mut suspects = self.live.except(majority.unwrap_or(Copies::NONE)).map(blame);
        let cause = suspects.find(|cause| cause.copy.is_some());
        self.follow_vote(majority, cause.unwrap_or(NoMajority::at(0, Symptom::Behaviour)))
    }

    /// Continues with the majority, and sets any other copy aside to be rebuilt. Fails without one.
    pub(crate) fn follow_vote(
        &mut self,
        majority: Option<Copies>,
        cause: NoMajority,
    ) -> Result<(), NoMajority> {
        let majority = majority.ok_or(cause)?;
        if let Some(outvoted) = self.live.except(majority).next() {
            self.machine.suspend(outvoted);
            self.live = majority;
            self.start_rebuilding(outvoted, cause);
        }
        Ok(())
    }
}
