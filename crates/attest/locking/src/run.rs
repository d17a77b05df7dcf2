//! Attest's half of a run, which reads memory as it stood at the instant that the lock promises.

use core::ops::Range;

use hydra_manifest::{Region, Span};
use hydra_protocol::{Bounds, Consistency, Extent, PAGE, Query, RefusalCause, Status};

use crate::{BATCH, Begin, Call, FRAMES_PER_CALL, LockAt, Mechanism, Reply};

pub type Page = [u8; PAGE];

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Region(usize),
    Snapshot,
}

/// Attest's access to the locker and to memory.
pub trait Port {
    fn call(&mut self, call: Call) -> Reply;

    /// Copies consecutive pages. Writers may run at any point of the copy.
    fn read(&mut self, source: Source, first_page: usize, pages: &mut [Page]);
}

/// One measurement's pass over memory, from taking the locks to releasing them.
#[must_use = "only `finish` unlocks the memory"]
pub struct Run<'a, P> {
    port: &'a mut P,
    regions: &'a [Region],
    holes: &'a [Span],
    /// The MAC sees only this private copy, so nothing can change under it.
    buffer: &'a mut [Page],
    mechanism: Option<Mechanism>,
    /// How many more frames to read before the freeze, or `None` after the freeze.
    until_freeze: Option<usize>,
    /// A write has ended the run, so reading on is useless.
    is_broken: bool,
}

impl<'a, P: Port> Run<'a, P> {
    /// Starts a run over what `query` selects. The buffer must hold 1 to [`BATCH`] pages.
    pub fn begin(
        port: &'a mut P,
        regions: &'a [Region],
        buffer: &'a mut [Page],
        mechanism: Option<Mechanism>,
        query: &Query,
    ) -> Result<Self, RefusalCause> {
        assert!((1..=BATCH).contains(&buffer.len()));
        let mut set = 0;
        let mut frames = [u32::MAX, 0];
        for extent in query.selection.extents(regions)? {
            let Range { start, end } = frame_numbers(&regions[extent.region], &extent);
            set |= 1 << extent.region;
            frames = [frames[0].min(start as u32), end as u32];
        }
        if let Some(mechanism) = mechanism {
            let hold_ns = (u64::from(query.hold_ms) * 1_000_000).into();
            let begin =
                Begin { mechanism, regions: set.into(), frames: frames.map(Into::into), hold_ns };
            if port.call(Call::Begin(begin)) != Reply::Done {
                return Err(RefusalCause::Busy);
            }
        }
        let until_freeze = mechanism.map(|mechanism| match mechanism.lock_at {
            LockAt::Start => 0,
            LockAt::Pivot => query.pivot as usize,
            LockAt::Reach => usize::MAX,
        });
        let mut run =
            Self { port, regions, holes: &[], buffer, mechanism, until_freeze, is_broken: false };
        run.reach(0..0);
        Ok(run)
    }

    /// Makes these byte ranges read as zeros.
    pub fn leaving_out(self, holes: &'a [Span]) -> Self {
        Self { holes, ..self }
    }

    /// Calls `written` for each frame that was written before the freeze and not yet collected.
    pub fn collect(&mut self, mut written: impl FnMut(Extent)) {
        while let Reply::Written { first, mut bits } = self.call(Call::Collect) {
            while bits != 0 {
                let frame = first + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                let number = self.regions.partition_point(|region| region.frames().end <= frame);
                let region = &self.regions[number];
                let start = (frame - region.frames().start) * region.frame_size();
                written(Extent { region: number, offsets: start..start + region.frame_size() });
            }
        }
    }

    /// Gives `sink` the bytes of `extent`, piece by piece. No frame may be read twice in a run.
    pub fn read(&mut self, extent: &Extent, mut sink: impl FnMut(&[u8])) {
        let size = self.regions[extent.region].frame_size();
        let batch = (self.buffer.len() * PAGE / size).max(1);
        let mut left = extent.frames(size);
        while !left.is_empty() && !self.is_broken {
            let count = left
                .len()
                .min(batch)
                .min(self.until_freeze.map_or(batch, |left| left.min(FRAMES_PER_CALL)));
            self.read_frames(&extent.within(left.start..left.start + count, size), &mut sink);
            left.start += count;
        }
    }

    /// Ends the run, and releases the locks unless the request asked for a hold.
    pub fn finish(mut self) -> Consistency {
        let unlocked = Consistency { status: Status::Complete as u8, ..Default::default() };
        if self.mechanism.is_none() {
            return unlocked;
        }
        self.until_freeze = self.until_freeze.map(|_| 0);
        self.reach(0..0);
        match self.repeat(Call::Finish) {
            Reply::Ended(consistency) => consistency,
            _ => Consistency { status: Status::Aborted as u8, ..unlocked },
        }
    }

    /// Reads a few small frames in one go, or one large frame in several.
    fn read_frames(&mut self, extent: &Extent, sink: &mut impl FnMut(&[u8])) {
        let region = &self.regions[extent.region];
        let frames = frame_numbers(region, extent);
        let offsets = &extent.offsets;
        let frozen = self.until_freeze.is_none();
        if !frozen {
            self.call(Call::Lock(frames.clone()));
        }
        let end_page = offsets.end.div_ceil(PAGE);
        let mut page = offsets.start / PAGE;
        while page < end_page {
            let pages = page..end_page.min(page + self.buffer.len());
            self.port.read(Source::Region(extent.region), page, &mut self.buffer[..pages.len()]);
            let done = pages.end == end_page;
            let must_check =
                |mechanism: Mechanism| mechanism.saves() || (done && mechanism.unlocks_once_read());
            if frozen && region.writers != 0 && self.mechanism.is_some_and(must_check) {
                self.use_saved_pages(region, frames.clone(), pages.clone(), done);
            }
            if self.is_broken {
                return;
            }
            let bytes = self.buffer[..pages.len()].as_flattened_mut();
            let base = page * PAGE;
            for hole in Span::within(self.holes, extent.region, base..base + bytes.len()) {
                bytes[hole].fill(0);
            }
            sink(&bytes[offsets.start.saturating_sub(base)..bytes.len().min(offsets.end - base)]);
            page = pages.end;
        }
        self.reach(frames);
    }

    /// Replaces each page in the buffer that was saved meanwhile by its saved version.
    ///
    /// The locker must be asked after the pages are copied: a frame that is still unsaved then was
    /// locked throughout the copy.
    fn use_saved_pages(
        &mut self,
        region: &Region,
        mut frames: Range<usize>,
        pages: Range<usize>,
        done: bool,
    ) {
        let per_frame = region.frame_size() / PAGE;
        while !frames.is_empty()
            && let Reply::Saved { first, slots } =
                self.call(Call::Check { frames: frames.clone(), done })
        {
            for (frame, slot) in
                (first - region.frames().start..).zip(slots).filter(|(_, slot)| *slot > 0)
            {
                let own = frame * per_frame..(frame + 1) * per_frame;
                let start = own.start.max(pages.start);
                let end = own.end.min(pages.end);
                let copy = &mut self.buffer[start - pages.start..end - pages.start];
                self.port.read(Source::Snapshot, usize::from(slot - 1) + start - own.start, copy);
            }
            frames.start = first + FRAMES_PER_CALL;
        }
    }

    /// Counts frames as read, and freezes once the mechanism's point for that is reached.
    fn reach(&mut self, frames: Range<usize>) {
        self.until_freeze = self.until_freeze.map(|left| left - frames.len());
        if self.until_freeze == Some(0) {
            self.until_freeze = None;
            self.repeat(Call::Freeze);
        }
    }

    fn repeat(&mut self, call: Call) -> Reply {
        loop {
            match self.call(call.clone()) {
                Reply::Again => {}
                reply => return reply,
            }
        }
    }

    fn call(&mut self, call: Call) -> Reply {
        let reply = self.port.call(call);
        self.is_broken |= reply == Reply::Refused;
        reply
    }
}

/// Returns the numbers, through all regions, of the frames that an extent touches.
fn frame_numbers(region: &Region, extent: &Extent) -> Range<usize> {
    let first = region.frames().start;
    let frames = extent.frames(region.frame_size());
    first + frames.start..first + frames.end
}
