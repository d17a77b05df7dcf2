//! What happens to the writers: traps, stalls, suspension and restarts.

use hydra_manifest::Policy;
use hydra_protocol::{Bounds, Status};

use super::{Hardware, Locker, Phase, Stall};
use crate::OnWrite;

#[derive(PartialEq)]
enum Ruling {
    Proceed,
    Wait,
    Stop,
}

impl<H: Hardware> Locker<'_, H> {
    /// Takes a write that the MMU would not permit.
    ///
    /// Returns false, having done nothing, unless this child may write an attestable region at this
    /// address. The fault is then a real one.
    pub fn write_trapped(&mut self, child: u8, address: u64) -> bool {
        let mappings = self.locks.writers.items().iter().filter(|writer| writer.child == child);
        let mut frames = mappings.filter_map(|writer| {
            let region = &self.locks.regions.items()[usize::from(writer.region)];
            let offset = address.checked_sub(writer.start.get())?;
            region.frames().nth(offset as usize / region.frame_size())
        });
        let Some(frame) = frames.next() else { return false };

        let stall = Stall { frame, since_ns: self.hardware.now_ns() };
        let was_locked = self.frames.has(frame, |group| group.locked);
        let ruling = self.rule(frame);
        if was_locked || ruling == Ruling::Wait {
            let trapped = &mut self.state.outcome.trapped;
            trapped.set(trapped.get().saturating_add(1));
            self.state.stalls[usize::from(child)] = stall;
            self.state.stalled |= 1 << child;
        }
        self.enforce(child, ruling);
        if was_locked {
            // The write may have ended the run.
            self.wake();
        }
        true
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

    /// Runs a child that has been made ready to start afresh, as soon as `atomic` allows.
    pub fn restarted(&mut self, child: u8) {
        self.state.down &= !(1 << child);
        if self.state.suspended >> child & 1 == 0 {
            self.hardware.resume(child);
        }
    }

    /// Decides on a write to a frame, and opens the frame if the write may proceed.
    fn rule(&mut self, frame: usize) -> Ruling {
        if self.frames.has(frame, |group| group.locked) {
            let policy = Policy::ALL.get(usize::from(self.locks.policy)).map(|(policy, _)| *policy);
            match (self.state.mechanism.on_write, policy) {
                // Giving way now would leave memory half restored.
                _ if self.state.phase == Phase::Restoring => return Ruling::Wait,
                (OnWrite::Save, _) if self.save(frame).is_some() => {}
                (OnWrite::Flag, _) => self.end(Status::Disturbed),
                (OnWrite::Policy, Some(Policy::Abort)) => self.end(Status::Aborted),
                (OnWrite::Policy, Some(Policy::Stop)) => return Ruling::Stop,
                _ => return Ruling::Wait,
            }
            let (group, bit) = self.frames.at(frame);
            group.locked &= !bit;
        } else if matches!(self.state.phase, Phase::Sweeping | Phase::Relocking)
            && frame < self.state.cursor
            && self.frames.has(frame, |group| group.selected & !group.open)
        {
            if self.state.reopened == usize::from(self.locks.slice) {
                return Ruling::Wait;
            }
            self.state.reopened += 1;
        }
        self.set_open(frame, true);
        Ruling::Proceed
    }

    fn enforce(&mut self, child: u8, ruling: Ruling) {
        match ruling {
            Ruling::Wait => return,
            Ruling::Proceed => self.hardware.resume(child),
            Ruling::Stop => {
                self.crashed(child);
                self.hardware.stop(child);
            }
        }
        if self.state.stalled >> child & 1 == 1 {
            self.state.stalled &= !(1 << child);
            self.note_stall(self.state.stalls[usize::from(child)].since_ns);
        }
    }

    /// Rules again on every stalled write.
    pub(super) fn wake(&mut self) {
        let phase = self.state.phase;
        for child in children(self.state.stalled) {
            let ruling = self.rule(self.state.stalls[usize::from(child)].frame);
            self.enforce(child, ruling);
        }
        if self.state.phase != phase {
            // One of them has ended the run, which frees those that were ruled on before it.
            self.wake();
        }
    }

    pub(super) fn suspend(&mut self, set: u64) {
        (self.state.suspended, self.state.suspended_at_ns) = (set, self.hardware.now_ns());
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

/// The ids in a set.
fn children(mut set: u64) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let child = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(child)
    })
}
