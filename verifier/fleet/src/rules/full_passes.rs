//! Decides when a device makes a full pass over its memory, and how.
//!
//! Left alone, a device rehashes its trees once they are as old as the limit. Shortly before that,
//! the watcher may ask for a *quick pass*: a measurement of all memory with a faster MAC. If that
//! matches, the trees are known to be right and need no rehashing. If the quick pass is not made,
//! or fails, the device rehashes after all.

use std::time::Duration;

use crate::model::{Cause, Observations, millis};

/// For how many periods before the limit a quick pass is tried.
const TRIES: u32 = 4;

/// When a device last read all its memory in its present boot, by the host's uptime.
#[derive(Default)]
pub struct FullPasses {
    hashed_ms: Option<i64>,
    confirmed_ms: Option<i64>,
}

impl FullPasses {
    /// Records the time of the oldest digest in a report.
    pub fn note_digests(&mut self, oldest_ms: i64) {
        self.hashed_ms = Some(oldest_ms);
    }

    /// Records the start of a quick pass that matched.
    pub fn confirm(&mut self, began_ms: i64) {
        self.confirmed_ms = Some(began_ms);
    }

    /// Returns when all memory was last read, in either way.
    pub fn latest_ms(&self) -> Option<i64> {
        self.hashed_ms.max(self.confirmed_ms)
    }

    pub fn is_due(&self, now_ms: i64, limit: Duration, period: Duration) -> bool {
        let lead = (period * TRIES).min(limit / 2);
        self.latest_ms().is_some_and(|latest| now_ms - latest >= millis(limit - lead))
    }

    /// Returns the age at which the device must hash its pages again.
    pub fn max_age(&self, now_ms: i64, limit: Duration) -> Duration {
        match self.confirmed_ms {
            Some(confirmed) if now_ms - confirmed < millis(limit) => Duration::MAX,
            _ => limit,
        }
    }

    /// Returns whether the device matched last time, in this boot and release. Only then does a
    /// quick pass have a single right answer.
    pub fn is_steady(before: &Observations, now: &Observations) -> bool {
        before.cause == Cause::Matches
            && (&before.boot_id, &before.release) == (&now.boot_id, &now.release)
    }
}
