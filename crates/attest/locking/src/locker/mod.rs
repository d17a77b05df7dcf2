//! The fault handler's half of a run, which has all lock state and makes every change to the MMU.

mod calls;
mod writers;

use core::ops::Range;

use hydra_manifest::{Locks, MAX_CHILDREN, Region};
use hydra_protocol::{Bounds, Consistency, PAGE, Status};

use crate::frames::Frames;
use crate::{Group, LockAt, Mechanism, OnWrite, UnlockAt};

/// What the locker acts on. Frames and pages are counted from the start of their region.
pub trait Hardware {
    /// Returns the time on a clock that never goes back.
    fn now_ns(&self) -> u64;

    fn snapshot_pages(&self) -> usize;

    /// Allows or forbids writes to frames, in every domain that may write them, on every core.
    fn set_writable(&mut self, region: usize, frames: Range<usize>, writable: bool);

    fn save(&mut self, region: usize, page: usize, slot: usize);

    /// Copies page `slot` of the snapshot space back to a page of a region.
    fn restore(&mut self, region: usize, page: usize, slot: usize);

    /// Stops a child on whatever core it runs.
    fn suspend(&mut self, child: u8);

    /// Lets a suspended or trapped child go on. A trapped write is tried again.
    fn resume(&mut self, child: u8);

    /// Treats a trapped child as crashed.
    fn stop(&mut self, child: u8);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Idle,
    /// Frames are locked as attest reaches them.
    Reaching,
    /// Open frames are being closed, for the freeze.
    Sweeping,
    Copying,
    /// The freeze is past, and attest reads.
    Reading,
    /// Open frames are being closed again, so that the copy can be put back.
    Relocking,
    Restoring,
    Holding {
        until_ns: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Grant {
    /// The frame is opened, and noted as written.
    Frame,
    /// The frame stays closed, and [`crate::Stores`] lets one store through.
    OneStore,
}

#[derive(Clone, Copy, Debug)]
struct Stall {
    frame: usize,
    grant: Grant,
    since_ns: u64,
}

/// The locker's state between events. `S` holds a [`Group`] for every 64 frames.
#[derive(Clone, Debug)]
pub struct LockState<S> {
    groups: S,
    state: RunState,
}

/// The state of the present run. Each set of children has a bit for each child's id.
#[derive(Clone, Debug)]
struct RunState {
    phase: Phase,
    mechanism: Mechanism,
    hold_ns: u64,
    /// The frame that the present phase's sliced work has come to.
    cursor: usize,
    /// How many frames were opened again behind the sweep.
    reopened: usize,
    snapshot_used: usize,
    outcome: Consistency,
    stalls: [Stall; MAX_CHILDREN],
    stalled: u64,
    suspended: u64,
    suspended_at_ns: u64,
    /// The children that have crashed or been stopped, and have not yet been restarted.
    down: u64,
}

impl<S: AsMut<[Group]>> LockState<S> {
    pub fn new(groups: S) -> Self {
        let state = RunState {
            phase: Phase::Idle,
            mechanism: Mechanism {
                lock_at: LockAt::Start,
                unlock_at: UnlockAt::End,
                on_write: OnWrite::Policy,
            },
            hold_ns: 0,
            cursor: 0,
            reopened: 0,
            snapshot_used: 0,
            outcome: Consistency::default(),
            stalls: [Stall { frame: 0, grant: Grant::Frame, since_ns: 0 }; _],
            stalled: 0,
            suspended: 0,
            suspended_at_ns: 0,
            down: 0,
        };
        Self { groups, state }
    }

    /// Joins the state to the hardware, to handle one event.
    pub fn locker<'a, H: Hardware>(
        &'a mut self,
        locks: &'a Locks,
        hardware: &'a mut H,
    ) -> Locker<'a, H> {
        Locker { state: &mut self.state, frames: Frames(self.groups.as_mut()), locks, hardware }
    }

    /// Returns whether locks are being held, in which case [`Locker::tick`] must be called soon.
    pub fn is_holding(&self) -> bool {
        matches!(self.state.phase, Phase::Holding { .. })
    }
}

pub struct Locker<'a, H> {
    state: &'a mut RunState,
    frames: Frames<'a>,
    locks: &'a Locks,
    pub(crate) hardware: &'a mut H,
}

impl<'a, H: Hardware> Locker<'a, H> {
    /// Ends a hold whose time is up.
    pub fn tick(&mut self) {
        if matches!(self.state.phase, Phase::Holding { until_ns } if until_ns <= self.hardware.now_ns())
        {
            self.end(Status::Complete);
            self.wake();
        }
    }

    /// Unlocks everything. This is the one way out of a run.
    fn end(&mut self, status: Status) {
        if matches!(self.state.phase, Phase::Holding { .. }) {
            // The report has been sent, and stays true however the hold ends.
            self.extend_interval();
        } else if status != Status::Complete {
            self.state.outcome.status = status as u8;
            self.state.outcome.intervals = Default::default();
        }
        self.state.phase = Phase::Idle;
        for group in self.frames.0.iter_mut() {
            group.selected = 0;
            group.locked = 0;
            group.saved = 0;
        }
        self.resume_suspended();
    }

    /// Records that the measurement has equalled memory up to now.
    fn extend_interval(&mut self) {
        let [first, second] = &mut self.state.outcome.intervals;
        let latest = if second.from_ns == 0 { first } else { second };
        latest.until_ns.set(self.hardware.now_ns());
    }

    fn set_open(&mut self, frame: usize, open: bool) {
        let (group, bit) = self.frames.at(frame);
        if open == (group.open & bit != 0) {
            return;
        }
        group.open ^= bit;
        group.written |= bit;
        let (number, region) = self.region_of(frame);
        let first = frame - region.frames().start;
        self.hardware.set_writable(number, first..first + 1, open);
    }

    /// Copies a frame to the snapshot space, if there is room. Returns its length in pages.
    fn save(&mut self, frame: usize) -> Option<usize> {
        let slot = self.state.snapshot_used;
        let pages = self.region_of(frame).1.frame_size() / PAGE;
        if slot + pages > self.hardware.snapshot_pages().min(u16::MAX.into()) {
            return None;
        }
        self.state.snapshot_used += pages;
        *self.frames.slot(frame) = slot as u16;
        let (group, bit) = self.frames.at(frame);
        group.saved |= bit;
        Some(self.copy(frame, H::save))
    }

    /// Copies a frame to or from its slot with `copy_page`. Returns the frame's length in pages.
    fn copy(&mut self, frame: usize, copy_page: fn(&mut H, usize, usize, usize)) -> usize {
        let (number, region) = self.region_of(frame);
        let pages = region.frame_size() / PAGE;
        let first = (frame - region.frames().start) * pages;
        let slot = usize::from(*self.frames.slot(frame));
        (0..pages).for_each(|page| copy_page(self.hardware, number, first + page, slot + page));
        pages
    }

    fn region_of(&self, frame: usize) -> (usize, &'a Region) {
        let regions = self.locks.regions.items();
        let number =
            regions.partition_point(|region| region.first_frame.get() as usize <= frame) - 1;
        (number, &regions[number])
    }
}
