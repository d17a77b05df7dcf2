//! Keeps the state of every frame as bits, so that locking thousands at once is quick.

use core::ops::Range;

const FRAMES: usize = u64::BITS as usize;

/// The state of 64 consecutive frames. Each `u64` is a set, with a bit for each frame.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// The frames that are part of the present run, and that some domain may write.
    pub(crate) selected: u64,
    /// The frames whose writes the run's mechanism decides on. A locked frame is never open.
    pub(crate) locked: u64,
    /// The frames that are writable in the MMU. An open frame is always `written` too.
    pub(crate) open: u64,
    /// The frames that were opened since the last freeze that included them.
    pub(crate) written: u64,
    /// The frames that were written before some freeze, and that attest has not yet collected.
    pub(crate) pending: u64,
    /// The frames that have a copy in the snapshot space, starting at the page in `slots`.
    pub(crate) saved: u64,
    pub(crate) slots: [u16; FRAMES],
}

impl Group {
    /// The state at boot: closed, unlocked and unwritten.
    pub const NEW: Self =
        Self { selected: 0, locked: 0, open: 0, written: 0, pending: 0, saved: 0, slots: [0; _] };

    pub const fn count(frames: usize) -> usize {
        frames.div_ceil(FRAMES)
    }
}

pub struct Frames<'a>(pub &'a mut [Group]);

impl Frames<'_> {
    pub fn at(&mut self, frame: usize) -> (&mut Group, u64) {
        (&mut self.0[frame / FRAMES], 1 << (frame % FRAMES))
    }

    pub fn has(&self, frame: usize, bits: impl Fn(&Group) -> u64) -> bool {
        bits(&self.0[frame / FRAMES]) >> (frame % FRAMES) & 1 == 1
    }

    pub fn slot(&mut self, frame: usize) -> &mut u16 {
        &mut self.0[frame / FRAMES].slots[frame % FRAMES]
    }

    /// Returns the first frame, from `frame` on, whose bit is set.
    pub fn next(&self, frame: usize, bits: impl Fn(&Group) -> u64) -> Option<usize> {
        self.first_in(frame..self.0.len() * FRAMES, bits)
    }

    /// Counts the consecutive frames, from `frame` on and within its group, whose bits are set.
    pub fn row_length(&self, frame: usize, bits: impl Fn(&Group) -> u64) -> usize {
        (bits(&self.0[frame / FRAMES]) >> (frame % FRAMES)).trailing_ones() as usize
    }

    pub fn first_in(&self, frames: Range<usize>, bits: impl Fn(&Group) -> u64) -> Option<usize> {
        let mut wanted = u64::MAX << (frames.start % FRAMES);
        let found = (frames.start / FRAMES..frames.end.div_ceil(FRAMES)).find_map(|index| {
            let found = bits(&self.0[index]) & core::mem::replace(&mut wanted, u64::MAX);
            (found != 0).then(|| index * FRAMES + found.trailing_zeros() as usize)
        });
        found.filter(|frame| *frame < frames.end)
    }

    /// Calls `change` for each group that `frames` touches, with the bits of those frames.
    pub fn change(&mut self, frames: Range<usize>, change: impl Fn(&mut Group, u64)) {
        let below = |frame: usize, first: usize| {
            !u64::MAX.unbounded_shl(frame.saturating_sub(first).min(FRAMES) as u32)
        };
        for index in frames.start / FRAMES..frames.end.div_ceil(FRAMES) {
            let first = index * FRAMES;
            change(&mut self.0[index], below(frames.end, first) & !below(frames.start, first));
        }
    }

    /// Takes the selected, pending frames of the next group that has any. Returns the number of
    /// the group's first frame, and the frames' bits.
    pub fn take_pending(&mut self, from: usize) -> Option<(usize, u64)> {
        let index = self.next(from, |group| group.pending & group.selected)? / FRAMES;
        let group = &mut self.0[index];
        let bits = group.pending & group.selected;
        group.pending &= !bits;
        Some((index * FRAMES, bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_exact_across_groups() {
        let edges = [0, 1, 63, 64, 65, 127, 128, 191, 192];
        for (start, end) in edges.into_iter().flat_map(|start| edges.map(|end| (start, end))) {
            let mut frames = Frames(&mut [Group::NEW; 3]);
            frames.change(start..end, |group, bits| group.open |= bits);
            for frame in 0..192 {
                assert_eq!(frames.has(frame, |group| group.open), (start..end).contains(&frame));
                assert_eq!(frames.next(frame, |group| group.open), (start.max(frame)..end).next());
            }
        }
    }
}
