//! Decides what happens to the domains that write: traps, stalls, suspension and restarts.

use hydra_manifest::{Policy, SharedPage};
use hydra_protocol::{Bounds, Status};

use super::{Grant, Hardware, Locker, Phase, Stall};
use crate::OnWrite;

#[derive(PartialEq)]
enum Decision {
    Proceed,
    Wait,
    Stop,
}

impl<H: Hardware> Locker<'_, H> {
    /// Handles a write that the MMU did not permit.
    ///
    /// Returns false, having done nothing, unless this child may write an attestable region at this
    /// address. The fault is then a real one.
    pub fn write_trapped(&mut self, child: u8, address: u64) -> bool {
        let Some(frame) = self.frame_at(child, address) else { return false };
        self.trapped(child, frame, Grant::Frame);
        true
    }

    /// Returns the attestable frame at this address, if the child may write it.
    #[inline]
    pub(crate) fn frame_at(&self, child: u8, address: u64) -> Option<usize> {
        let mut mappings = self.locks.writers.items().iter().filter(|writer| writer.child == child);
        mappings.find_map(|writer| {
            let region = &self.locks.regions.items()[usize::from(writer.region)];
            let offset = address.checked_sub(writer.start.get())?;
            region.frames().nth(offset as usize / region.frame_size())
        })
    }

    pub(crate) fn frame_of(&self, page: &SharedPage) -> usize {
        let region = &self.locks.regions.items()[usize::from(page.region)];
        (region.first_frame.get() + page.index.get()) as usize
    }

    /// Returns whether one store to a shared page may go ahead now. If not, the child is stalled or
    /// stopped like any other writer. A stalled child repeats the store when it is resumed.
    pub(crate) fn admit_store(&mut self, child: u8, frame: usize) -> bool {
        let is_locked = self.frames.has(frame, |group| group.locked);
        // If a write would end the run, let the store through. `store_changed` ends the run only if
        // the store turns out to change a measured byte.
        if !is_locked || self.status_after_write().is_some() {
            return true;
        }
        self.trapped(child, frame, Grant::OneStore);
        false
    }

    /// Notes that a store has changed measured bytes of a shared page.
    pub(crate) fn store_changed(&mut self, frame: usize) {
        let (group, bit) = self.frames.at(frame);
        group.written |= bit;
        if group.locked & bit != 0 {
            self.end(self.status_after_write().unwrap_or(Status::Aborted));
            self.wake();
        }
    }

    #[inline]
    fn trapped(&mut self, child: u8, frame: usize, grant: Grant) {
        let stall = Stall { frame, grant, since_ns: self.hardware.now_ns() };
        let was_locked = self.frames.has(frame, |group| group.locked);
        let decision = self.decide(frame, grant);
        if was_locked || decision == Decision::Wait {
            let trapped = &mut self.state.outcome.trapped;
            trapped.set(trapped.get().saturating_add(1));
            self.state.stalls[usize::from(child)] = stall;
            self.state.stalled |= 1 << child;
        }
        self.enforce(child, decision);
        if was_locked {
            // The write may have ended the run.
            self.wake();
        }
    }

    /// Notes that a child has crashed, so that nothing resumes it.
    pub fn crashed(&mut self, child: u8) {
        self.state.down |= 1 << child;
    }

    /// Stops these children, so that their memory can be rewritten. Refuses while locks are held.
    pub fn halt(&mut self, set: u64) -> bool {
        let is_idle = self.state.phase == Phase::Idle;
        if is_idle {
            self.state.down |= set;
            children(set).for_each(|child| self.hardware.suspend(child));
        }
        is_idle
    }

    /// Resumes a child that is ready to start afresh, unless an `atomic` run has it suspended.
    pub fn restarted(&mut self, child: u8) {
        self.state.down &= !(1 << child);
        if self.state.suspended >> child & 1 == 0 {
            self.hardware.resume(child);
        }
    }

    fn has_policy(&self, policy: Policy) -> bool {
        self.state.mechanism.on_write == OnWrite::Policy && self.locks.policy == policy as u8
    }

    /// Returns the status with which a write to a locked frame ends the run, if it does.
    fn status_after_write(&self) -> Option<Status> {
        match self.state.mechanism.on_write {
            // Giving way now would leave memory half restored.
            _ if self.state.phase == Phase::Restoring => None,
            OnWrite::Flag => Some(Status::Disturbed),
            _ => self.has_policy(Policy::Abort).then_some(Status::Aborted),
        }
    }

    /// Decides on a write to a frame. If the write may proceed, the writer gets what `grant` says.
    fn decide(&mut self, frame: usize, grant: Grant) -> Decision {
        if self.frames.has(frame, |group| group.locked) {
            let saves = self.state.mechanism.on_write == OnWrite::Save;
            match self.status_after_write() {
                Some(_) if grant == Grant::OneStore => return Decision::Proceed,
                Some(status) => self.end(status),
                None if self.state.phase == Phase::Restoring => return Decision::Wait,
                None if saves && self.save(frame).is_some() => {}
                None if self.has_policy(Policy::Stop) => return Decision::Stop,
                None => return Decision::Wait,
            }
            let (group, bit) = self.frames.at(frame);
            group.locked &= !bit;
        } else if matches!(self.state.phase, Phase::Sweeping | Phase::Relocking)
            && grant == Grant::Frame
            && frame < self.state.cursor
            && self.frames.has(frame, |group| group.selected & !group.open)
        {
            if self.state.reopened == usize::from(self.locks.slice) {
                return Decision::Wait;
            }
            self.state.reopened += 1;
        }
        if grant == Grant::Frame {
            self.set_open(frame, true);
        }
        Decision::Proceed
    }

    fn enforce(&mut self, child: u8, decision: Decision) {
        match decision {
            Decision::Wait => return,
            Decision::Proceed => self.hardware.resume(child),
            Decision::Stop => {
                self.crashed(child);
                self.hardware.stop(child);
            }
        }
        if self.state.stalled >> child & 1 == 1 {
            self.state.stalled &= !(1 << child);
            self.note_stall(self.state.stalls[usize::from(child)].since_ns);
        }
    }

    /// Decides again on every stalled write.
    pub(super) fn wake(&mut self) {
        let phase = self.state.phase;
        for child in children(self.state.stalled) {
            let Stall { frame, grant, .. } = self.state.stalls[usize::from(child)];
            let decision = self.decide(frame, grant);
            self.enforce(child, decision);
        }
        if self.state.phase != phase {
            // A write ended the run, which frees the writers that the loop had left waiting.
            self.wake();
        }
    }

    pub(super) fn suspend(&mut self, set: u64) {
        self.state.suspended = set;
        self.state.suspended_at_ns = self.hardware.now_ns();
        children(set & !self.state.down).for_each(|child| self.hardware.suspend(child));
    }

    pub(super) fn resume_suspended(&mut self) {
        let set = core::mem::take(&mut self.state.suspended);
        children(set & !self.state.down).for_each(|child| self.hardware.resume(child));
        if set != 0 {
            self.note_stall(self.state.suspended_at_ns);
        }
    }

    fn note_stall(&mut self, since_ns: u64) {
        let longest = &mut self.state.outcome.longest_stall_ns;
        longest.set(longest.get().max(self.hardware.now_ns() - since_ns));
    }
}

fn children(mut set: u64) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let child = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(child)
    })
}
