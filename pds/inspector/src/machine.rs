//! The inspector's windows, its clock, and its calls to the fault handler.
#![allow(unsafe_code, reason = "maps regions")]

use core::sync::atomic::{AtomicU64, Ordering};

use hydra_inspector::Machine;
use hydra_manifest::live::{Snapshot, ThreadCall};
use hydra_microkit::{Clock, Message, PAGE, Window, mapping};
use hydra_protocol::LiveSummary;

use crate::channels;

pub struct Sel4 {
    clock: Clock,
    stack_copy: &'static [AtomicU64],
    live_summary: &'static AtomicU64,
}

impl Sel4 {
    pub fn take() -> Self {
        Self {
            clock: Clock::default(),
            stack_copy: mapping!("stack_copy").into_shared(),
            live_summary: &mapping!("live_summary").into_shared()[0],
        }
    }
}

impl Machine for Sel4 {
    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn snapshot(&mut self, id: u8) -> Option<Snapshot> {
        channels::THREADS
            .call(Message::with_words(ThreadCall::Snapshot as u64, [id.into()]))
            .value()
    }

    fn take_crashes(&mut self) -> u64 {
        let call = Message::with_words(ThreadCall::TakeCrashes as u64, []);
        channels::THREADS.call(call).value().unwrap_or(0)
    }

    fn stack_word(&self, index: usize) -> u64 {
        self.stack_copy[index].load(Ordering::Relaxed)
    }

    #[inline]
    fn word(&self, address: u64) -> u64 {
        let offset = address as usize % PAGE;
        // SAFETY: The inspector reads only within the areas of its tables, and `hydra-image` maps
        // each area that it lists.
        let page = unsafe { Window::new(address - offset as u64, 1) };
        page.words(0)[offset / 8].load(Ordering::Relaxed)
    }

    fn publish(&mut self, summary: LiveSummary) {
        let byte: u8 = zerocopy::transmute!(summary);
        self.live_summary.store(byte.into(), Ordering::Release);
    }
}
