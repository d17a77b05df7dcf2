//! Makes the system calls and the copies that the locker and the supervisor decide on.
#![allow(unsafe_code, reason = "maps regions")]

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use hydra_app::HEALTHY;
use hydra_locking::{Hardware, StoreHardware};
use hydra_manifest::{FIRST_VSPACE_SLOT, FRAME_TABLE_SLOT, Locks, Span, WatchSlot};
use hydra_microkit::{Child, Clock, MappedFrame, PAGE, Thread, Watched, Window, arch, table_slot};
use hydra_protocol::Bounds;
use hydra_supervisor::Step;

/// Keeps the routine in this program, where `hydra-image` finds it to map it into the children.
#[used]
static RESTART_ROUTINE: unsafe extern "C" fn() = arch::hydra_restart;

pub struct Kernel {
    locks: &'static Locks,
    snapshot: Window,
    clock: Clock,
    stopped: u64,
}

impl Kernel {
    pub fn new(locks: &'static Locks, snapshot: Window) -> Self {
        Self { locks, snapshot, clock: Clock::default(), stopped: 0 }
    }

    /// Makes the mappings that the boot code has left to this domain, if any, and returns a bit for
    /// each child that has one.
    pub fn map_regions(&self) -> u64 {
        let regions = self.locks.regions.items().iter().enumerate();
        regions.filter(|_| self.locks.start_unmapped != 0).fold(0, |children, (number, region)| {
            self.each_mapping(number, 0..region.frames().len(), MappedFrame::map);
            children | region.writers.get()
        })
    }

    /// Visits these frames of a region, in each domain that can write the region.
    #[inline]
    fn each_mapping(&self, region: usize, frames: Range<usize>, visit: impl Fn(MappedFrame)) {
        let size = self.locks.regions.items()[region].frame_size() as u64;
        for writer in self.locks.writers.items().iter().filter(|w| usize::from(w.region) == region)
        {
            let first = MappedFrame {
                table_slot: FRAME_TABLE_SLOT,
                index: writer.first_capability.get().into(),
                vspace_slot: FIRST_VSPACE_SLOT + writer.child,
                address: writer.start.get(),
                executable: writer.executable != 0,
            };
            for frame in frames.start as u64..frames.end as u64 {
                let index = first.index + frame;
                let address = first.address + frame * size;
                visit(MappedFrame { index, address, ..first });
            }
        }
    }

    pub fn take_stopped(&mut self) -> Option<u8> {
        let child = self.stopped.checked_ilog2()?;
        self.stopped ^= 1 << child;
        Some(child as u8)
    }

    fn window(&self, region: usize) -> Window {
        let region = &self.locks.regions.items()[region];
        assert!(region.writers != 0);
        // SAFETY: `hydra-image` gives the fault handler a window on each region that has writers.
        unsafe { Window::new(region.window.get(), region.pages()) }
    }
}

impl Hardware for Kernel {
    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn snapshot_pages(&self) -> usize {
        self.snapshot.pages()
    }

    fn set_writable(&mut self, region: usize, frames: Range<usize>, writable: bool) {
        self.each_mapping(region, frames, |frame| frame.set_writable(writable));
    }

    fn save(&mut self, region: usize, page: usize, slot: usize) {
        self.snapshot.copy_from(slot, self.window(region), page);
    }

    fn restore(&mut self, region: usize, page: usize, slot: usize) {
        let window = self.window(region);
        window.copy_from(page, self.snapshot, slot);
        // Without this, the overwritten code could keep running from the instruction cache.
        if self.locks.executable.get() >> region & 1 == 1 {
            window.unify_caches(page);
        }
    }

    fn suspend(&mut self, child: u8) {
        Child::new(child).suspend();
    }

    fn resume(&mut self, child: u8) {
        Child::new(child).resume();
    }

    fn stop(&mut self, child: u8) {
        // The child stays stopped, because its fault is never answered.
        self.stopped |= 1 << child;
    }
}

impl StoreHardware for Kernel {
    fn words(&self, region: usize, page: usize) -> &[AtomicU64; PAGE / 8] {
        self.window(region).words(page)
    }

    fn resume_at(&mut self, child: u8, pc: u64) {
        Child::new(child).thread().resume_at(pc);
    }
}

/// Returns the capabilities for a domain that has another parent.
pub fn watched(id: u8) -> Watched {
    let slot = |which: WatchSlot| table_slot(FRAME_TABLE_SLOT, which.of(id).into());
    Watched {
        thread: Thread(slot(WatchSlot::Thread)),
        parent_endpoint: slot(WatchSlot::ParentEndpoint),
        own_endpoint: slot(WatchSlot::OwnEndpoint),
        cspace: slot(WatchSlot::CSpace),
        vspace: slot(WatchSlot::VSpace),
    }
}

/// Returns whether the domain whose `hydra_health` is mapped at this address reports good health.
pub fn is_healthy(address: u64) -> bool {
    let offset = address as usize % PAGE;
    // SAFETY: `hydra-image` maps the page of each word that it lists.
    let page = unsafe { Window::new(address - offset as u64, 1) };
    page.words(0)[offset / 8].load(Ordering::Relaxed) == HEALTHY
}

/// Does one step of making a crashed child ready to start afresh.
pub fn reset(Step { child, pages, start, was_halted }: &Step, kept: &[Span]) {
    // SAFETY: `hydra-image` maps both windows of each child that it lists.
    let (state, initial) = unsafe {
        (
            Window::new(child.state.get(), child.state_pages.get() as usize),
            Window::new(child.initial.get(), child.initial_pages.get() as usize),
        )
    };
    for page in pages.clone() {
        let id = child.id.get() as usize;
        let mut kept = Span::within(kept, id, page * PAGE..(page + 1) * PAGE).peekable();
        if kept.peek().is_some() {
            let mut old = [[0; PAGE]];
            let mut new = [[0; PAGE]];
            state.read(page, &mut old);
            initial.read(page, &mut new);
            kept.for_each(|bytes| new[0][bytes.clone()].copy_from_slice(&old[0][bytes]));
            state.write(page, &new[0]);
        } else if page < initial.pages() {
            state.copy_from(page, initial, page);
        } else {
            state.clear(page);
        }
        if child.executable != 0 && page < initial.pages() {
            state.unify_caches(page);
        }
        // An erase must also remove the domain's own copies of the erased bytes from RAM.
        if *was_halted {
            state.clean_to_ram(page);
        }
    }
    if *start {
        let routine = child.restart_routine.get();
        Child::new(child.id.get() as u8).reset(routine, child.entry.get(), child.stack_top.get());
    }
}
