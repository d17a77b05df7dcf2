//! Feeds the board's watchdog until the deadline that the recovery domain has set.
//!
//! The timer or the ticker does the feeding, because it outranks every workload and the recovery
//! domain does not. A workload that starves the recovery domain therefore cannot prolong a trial or
//! a ticket.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hydra_microkit::{Clock, mapping};

use crate::board;

/// How long after boot the recovery domain may take to set its first deadline.
const GRACE_NS: u64 = 120_000_000_000;

pub struct Watchdog {
    hardware: board::Watchdog,
    /// The deadline, which is zero until it is set. An image without trials or tickets has none.
    deadline_ns: Option<&'static AtomicU64>,
    grace_ends_ns: u64,
    clock: Clock,
}

impl Watchdog {
    /// Takes the watchdog, and starts it if the image has a deadline to keep.
    pub fn take() -> Self {
        let hardware = board::Watchdog::take();
        let clock = Clock::default();
        let deadline_ns = mapping!(optional "deadline").map(|page| &page.into_shared()[0]);
        if deadline_ns.is_some() {
            hardware.start();
        }
        Self { hardware, deadline_ns, grace_ends_ns: clock.now_ns() + GRACE_NS, clock }
    }

    /// Feeds the watchdog, unless the deadline has passed.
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
