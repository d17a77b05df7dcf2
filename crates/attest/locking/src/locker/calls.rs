//! Moves a run through its phases, one call from attest at a time.

use core::ops::Range;

use hydra_protocol::{Consistency, Interval, Status};

use super::{Hardware, Locker, Phase};
use crate::{Begin, Call, FRAMES_PER_CALL, Group, OnWrite, Reply, UnlockAt};

impl<H: Hardware> Locker<'_, H> {
    /// Serves one call from attest. A call that does not fit the present phase is refused.
    pub fn call(&mut self, call: Call) -> Reply {
        self.tick();
        let reply = match (call, self.state.phase) {
            (Call::Begin(begin), Phase::Idle) => self.begin(begin),
            (Call::Lock(frames), Phase::Reaching) => self.lock(frames),
            (Call::Freeze, Phase::Reaching | Phase::Sweeping) => self.freeze(),
            (Call::Freeze, Phase::Copying) => self.copy_out(),
            (Call::Collect, Phase::Reading) => self.collect(),
            (Call::Check { frames, done }, Phase::Reading) => self.check(frames, done),
            (Call::Finish, Phase::Reading | Phase::Relocking | Phase::Restoring) => self.finish(),
            (Call::Unlock, Phase::Holding { .. }) => {
                self.end(Status::Complete);
                Reply::Ended(self.state.outcome)
            }
            (Call::Finish | Call::Unlock, Phase::Idle) => Reply::Ended(self.state.outcome),
            _ => Reply::Refused,
        };
        self.wake();
        match reply {
            // `wake` has ended the last stalls, so take the outcome again to include them.
            Reply::Ended(_) => Reply::Ended(self.state.outcome),
            _ => reply,
        }
    }

    fn begin(&mut self, begin: Begin) -> Reply {
        self.state.mechanism = begin.mechanism;
        self.state.hold_ns = begin.hold_ns.get();
        self.state.snapshot_used = 0;
        self.state.outcome = Consistency { status: Status::Complete as u8, ..Default::default() };
        self.enter(Phase::Reaching);

        let [start, end] = begin.frames.map(|frame| frame.get() as usize);
        let numbered = self.locks.regions.items().iter().enumerate();
        let mut users = 0;
        for (_, region) in numbered.filter(|(number, _)| begin.regions.get() >> number & 1 == 1) {
            users |= region.users.get();
            if region.writers != 0 {
                let frames = region.frames().start.max(start)..region.frames().end.min(end);
                self.frames.change(frames, |group, bits| group.selected |= bits);
            }
        }
        if begin.mechanism.on_write == OnWrite::Suspended {
            self.suspend(users);
        }
        Reply::Done
    }

    fn lock(&mut self, frames: Range<usize>) -> Reply {
        frames.clone().for_each(|frame| self.set_open(frame, false));
        self.frames.change(frames, |group, bits| group.locked |= group.selected & bits);
        Reply::Done
    }

    fn freeze(&mut self) -> Reply {
        if self.state.phase == Phase::Reaching {
            self.enter(Phase::Sweeping);
        }
        // Any frame that is locked before the freeze has been read already.
        if !self.sweep(self.state.mechanism.unlocks_once_read()) {
            return Reply::Again;
        }
        self.open_interval(0);
        if self.state.mechanism.copies_first() {
            self.enter(Phase::Copying);
            return Reply::Again;
        }
        self.enter(Phase::Reading);
        Reply::Done
    }

    /// Closes a slice of the open frames. Once none is left, locks all frames and returns true.
    ///
    /// Until then a frame behind the cursor may be opened again, so that a control loop need not
    /// wait for the sweep. No more than a slice of them are, and the last call closes those.
    fn sweep(&mut self, unlock_read_frames: bool) -> bool {
        let to_close = |group: &Group| group.open & group.selected;
        let mut budget = usize::from(self.locks.slice);
        while let Some(frame) = self.frames.next(self.state.cursor, to_close) {
            if budget == 0 {
                return false;
            }
            // Open frames tend to be neighbours, and one call closes a whole row of them.
            let (number, region) = self.region_of(frame);
            let longest = budget.min(region.frames().end - frame);
            let row = self.frames.row_length(frame, to_close).min(longest);
            self.frames.change(frame..frame + row, |group, bits| group.open &= !bits);
            let first = frame - region.frames().start;
            self.hardware.set_writable(number, first..first + row, false);
            self.state.cursor = frame + row;
            budget -= row;
        }
        self.state.cursor = usize::MAX;
        if self.state.reopened > budget {
            return false;
        }
        let mut from = 0;
        while let Some(frame) = self.frames.next(from, to_close) {
            self.set_open(frame, false);
            from = frame + 1;
        }
        for group in self.frames.0.iter_mut() {
            group.locked = group.selected & !if unlock_read_frames { group.locked } else { 0 };
            group.pending |= group.written & group.selected;
            group.written &= !group.selected;
        }
        true
    }

    fn copy_out(&mut self) -> Reply {
        if !self.copy_slice(|group| group.selected, Self::save) {
            return Reply::Again;
        }
        self.extend_interval();
        self.frames.0.iter_mut().for_each(|group| group.locked &= !group.saved);
        self.enter(Phase::Reading);
        Reply::Done
    }

    /// Copies a slice of pages. Returns true once no frame is left, or `copy` finds no room.
    fn copy_slice(
        &mut self,
        frames: impl Fn(&Group) -> u64,
        copy: impl Fn(&mut Self, usize) -> Option<usize>,
    ) -> bool {
        let mut copied = 0;
        while copied < usize::from(self.locks.slice) {
            let Some(frame) = self.frames.next(self.state.cursor, &frames) else { return true };
            let Some(pages) = copy(self, frame) else { return true };
            self.state.cursor = frame + 1;
            copied += pages;
        }
        false
    }

    fn collect(&mut self) -> Reply {
        let Some((first, bits)) = self.frames.take_pending(self.state.cursor) else {
            return Reply::Done;
        };
        self.state.cursor = first;
        Reply::Written { first, bits }
    }

    fn check(&mut self, frames: Range<usize>, done: bool) -> Reply {
        let first = self.frames.first_in(frames.clone(), |group| group.saved);
        let covered =
            frames.start..first.map_or(frames.end, |first| frames.end.min(first + FRAMES_PER_CALL));
        if done && self.state.mechanism.unlocks_once_read() {
            self.frames.change(covered.clone(), |group, bits| group.locked &= !bits);
        }
        let Some(first) = first else { return Reply::Done };
        let mut slots = [0; FRAMES_PER_CALL];
        for (slot, frame) in slots.iter_mut().zip(first..covered.end) {
            if self.frames.has(frame, |group| group.saved) {
                *slot = *self.frames.slot(frame) + 1;
            }
        }
        Reply::Saved { first, slots }
    }

    fn finish(&mut self) -> Reply {
        match (self.state.phase, self.state.mechanism.unlock_at) {
            (Phase::Reading, UnlockAt::CopyUntilRestore) => {
                self.enter(Phase::Relocking);
                return Reply::Again;
            }
            (Phase::Relocking, _) => {
                if self.sweep(false) {
                    self.enter(Phase::Restoring);
                }
                return Reply::Again;
            }
            (Phase::Restoring, _) => {
                let restore = |locker: &mut Self, frame| Some(locker.copy(frame, H::restore));
                if !self.copy_slice(|group| group.saved, restore) {
                    return Reply::Again;
                }
                self.open_interval(1);
            }
            (_, UnlockAt::End) => self.extend_interval(),
            _ => {}
        }
        match self.state.hold_ns {
            0 => self.end(Status::Complete),
            hold_ns => self.enter(Phase::Holding { until_ns: self.hardware.now_ns() + hold_ns }),
        }
        Reply::Ended(self.state.outcome)
    }

    fn enter(&mut self, phase: Phase) {
        self.state.phase = phase;
        self.state.cursor = 0;
        self.state.reopened = 0;
    }

    fn open_interval(&mut self, index: usize) {
        let now_ns = self.hardware.now_ns().into();
        self.state.outcome.intervals[index] = Interval { from_ns: now_ns, until_ns: now_ns };
    }
}
