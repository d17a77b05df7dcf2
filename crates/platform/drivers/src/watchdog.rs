//! Feeds the board's watchdog for as long as the recovery domain says.
//!
//! The feeder outranks every workload, and the recovery domain does not. So one that keeps it from
//! running cannot put off the end of a trial or of a ticket.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hydra_microkit::{Clock, mapping};

use crate::board;

/// How long the recovery domain may take to name its first deadline.
const GRACE_NS: u64 = 120_000_000_000;

/// The board's watchdog.
pub struct Watchdog {
    hardware: board::Watchdog,
    /// Zero until it is named. An image without trials or tickets has none, and starts no watchdog.
    deadline_ns: Option<&'static AtomicU64>,
    grace_ends_ns: u64,
    clock: Clock,
}

impl Watchdog {
    /// Takes it, and starts it if there is a deadline to keep.
    pub fn take() -> Self {
        let hardware = board::Watchdog::take();
        let clock = Clock::default();
        let deadline_ns = mapping!(optional "deadline").map(|page| &page.into_shared()[0]);
        if deadline_ns.is_some() {
            hardware.start();
        }
        Self { hardware, deadline_ns, grace_ends_ns: clock.now_ns() + GRACE_NS, clock }
    }

    /// Feeds it, unless the deadline has passed.
    pub fn feed(&self) {
        let is_due = |deadline_ns: &AtomicU64| match deadline_ns.load(Relaxed) {
            0 => self.clock.now_ns() >= self.grace_ends_ns,
            ns => self.clock.now_ns() >= ns,
        };
        if !self.deadline_ns.is_some_and(is_due) {
            self.hardware.feed();
        }
    }
}
