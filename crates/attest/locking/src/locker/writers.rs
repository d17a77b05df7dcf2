//! What happens to the writers: traps, stalls, suspension and restarts.

use hydra_manifest::{Policy, SharedPage};
use hydra_protocol::{Bounds, Status};

use super::{Grant, Hardware, Locker, Phase, Stall};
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
        let Some(frame) = self.frame_at(child, address) else { return false };
        self.trapped(child, frame, Grant::Frame);
        true
    }

    /// The frame that a child may write at this address, if that lies in an attestable region.
    #[inline]
    pub(crate) fn frame_at(&self, child: u8, address: u64) -> Option<usize> {
        let mut mappings = self.locks.writers.items().iter().filter(|writer| writer.child == child);
        mappings.find_map(|writer| {
            let region = &self.locks.regions.items()[usize::from(writer.region)];
            let offset = address.checked_sub(writer.start.get())?;
            region.frames().nth(offset as usize / region.frame_size())
        })
    }

    /// The frame of a shared page.
    pub(crate) fn frame_of(&self, page: &SharedPage) -> usize {
        let region = &self.locks.regions.items()[usize::from(page.region)];
        (region.first_frame.get() + page.index.get()) as usize
    }

    /// Whether one store to a shared page may go ahead now. If it may not, the child is stalled or
    /// stopped like any other writer. A stalled child repeats the store when it is resumed.
    pub(crate) fn admit_store(&mut self, child: u8, frame: usize) -> bool {
        let is_locked = self.frames.has(frame, |group| group.locked);
        // A run that would end at a write goes on, unless the store turns out to change a measured byte.
        if !is_locked || self.ending().is_some() {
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
            self.end(self.ending().unwrap_or(Status::Aborted));
            self.wake();
        }
    }

    #[inline]
    fn trapped(&mut self, child: u8, frame: usize, grant: Grant) {
        let stall = Stall { frame, grant, since_ns: self.hardware.now_ns() };
        let was_locked = self.frames.has(frame, |group| group.locked);
        let ruling = self.rule(frame, grant);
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

    fn has_policy(&self, policy: Policy) -> bool {
        self.state.mechanism.on_write == OnWrite::Policy && self.locks.policy == policy as u8
    }

    /// How the present run ends at a write to a locked frame, if it gives way to one.
    fn ending(&self) -> Option<Status> {
        match self.state.mechanism.on_write {
            // Giving way now would leave memory half restored.
            _ if self.state.phase == Phase::Restoring => None,
            OnWrite::Flag => Some(Status::Disturbed),
            _ => self.has_policy(Policy::Abort).then_some(Status::Aborted),
        }
    }

    /// Decides on a write to a frame. If the write may proceed, the writer gets what `grant` says.
    fn rule(&mut self, frame: usize, grant: Grant) -> Ruling {
        if self.frames.has(frame, |group| group.locked) {
            let saves = self.state.mechanism.on_write == OnWrite::Save;
            match self.ending() {
                Some(_) if grant == Grant::OneStore => return Ruling::Proceed,
                Some(status) => self.end(status),
                None if self.state.phase == Phase::Restoring => return Ruling::Wait,
                None if saves && self.save(frame).is_some() => {}
                None if self.has_policy(Policy::Stop) => return Ruling::Stop,
                None => return Ruling::Wait,
            }
            let (group, bit) = self.frames.at(frame);
            group.locked &= !bit;
        } else if matches!(self.state.phase, Phase::Sweeping | Phase::Relocking)
            && grant == Grant::Frame
            && frame < self.state.cursor
            && self.frames.has(frame, |group| group.selected & !group.open)
        {
            if self.state.reopened == usize::from(self.locks.slice) {
                return Ruling::Wait;
            }
            self.state.reopened += 1;
        }
        if grant == Grant::Frame {
            self.set_open(frame, true);
        }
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
            let Stall { frame, grant, .. } = self.state.stalls[usize::from(child)];
            let ruling = self.rule(frame, grant);
            self.enforce(child, ruling);
        }
        if self.state.phase != phase {
            // One of them has ended the run, which frees those that were ruled on before it.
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

/// The ids in a set.
fn children(mut set: u64) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let child = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(child)
    })
}
