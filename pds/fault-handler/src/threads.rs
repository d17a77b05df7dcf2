//! Shows the inspector the threads that it checks, so that it needs no capability to any of them.
#![allow(unsafe_code, reason = "maps regions")]

use hydra_manifest::live::{COPIED_STACK_PAGES, InspectedThread, Snapshot};
use hydra_microkit::{PAGE, Thread, Window, mapping};

/// The longest time for which restarts wait for the inspector, should that have stopped.
const LONGEST_WAIT_NS: u64 = 20_000_000;

pub struct Threads {
    inspected: &'static [InspectedThread],
    /// The region in which the inspector reads a stack. An image without an inspector has none.
    stack_copy: Option<Window>,
    /// A bit for the id of each thread that has crashed, and that the inspector has not been told of.
    crashed: u64,
    /// The time until which restarts wait, or zero.
    held_until_ns: u64,
}

impl Threads {
    pub fn take(inspected: &'static [InspectedThread]) -> Self {
        let stack_copy = mapping!(optional "stack_copy").map(|region| region.into_window());
        Self { inspected, stack_copy, crashed: 0, held_until_ns: 0 }
    }

    /// Notes a crash, and returns whether the inspector must be told of it.
    pub fn crashed(&mut self, id: u8, now_ns: u64) -> bool {
        let is_inspected = self.inspected.iter().any(|thread| thread.id == id);
        if is_inspected {
            self.crashed |= 1 << id;
            self.held_until_ns = now_ns + LONGEST_WAIT_NS;
        }
        is_inspected
    }

    /// Returns the new crashes. The inspector asks until there are none, and restarts then go on.
    pub fn take_crashes(&mut self) -> u64 {
        if self.crashed == 0 {
            self.held_until_ns = 0;
        }
        core::mem::take(&mut self.crashed)
    }

    /// Returns whether a restart could destroy state that the inspector has yet to see.
    pub fn holds_restarts(&self, now_ns: u64) -> bool {
        now_ns < self.held_until_ns
    }

    /// Reads a thread's registers, and copies the used part of its stack. No thread on this core
    /// runs meanwhile, so the two belong together.
    pub fn snapshot(&self, id: u8, thread: Thread) -> Option<Snapshot> {
        let inspected = self.inspected.iter().find(|inspected| inspected.id == id)?;
        let pages = inspected.pages.get() as usize;
        // SAFETY: `hydra-image` maps the window of each thread that it lists.
        let stack = unsafe { Window::new(inspected.window.get(), pages) };
        let registers = thread.frame();
        let first = registers.stack_pointer.wrapping_sub(inspected.bottom.get()) as usize / PAGE;
        let used = (first..pages).take(COPIED_STACK_PAGES);
        let copied_pages = (used.len() as u16).into();
        for (to, page) in used.enumerate() {
            self.stack_copy?.copy_from(to, stack, page);
        }
        Some(Snapshot {
            pc: registers.pc.into(),
            stack_pointer: registers.stack_pointer.into(),
            frame_pointer: registers.frame_pointer.into(),
            link_register: registers.link_register.into(),
            checksum: ((registers.checksum ^ registers.checksum >> 32) as u32).into(),
            copied_pages,
            is_still: (inspected.is_concurrent == 0 || thread.frame() == registers).into(),
            ..Snapshot::default()
        })
    }
}
