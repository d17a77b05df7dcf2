//! When a device has to read all its memory, and how.
//!
//! Left alone, a device rehashes its trees once they are as old as the limit. Shortly before that,
//! the watcher may have it measured whole with a quicker MAC. If that matches, the trees are known
//! to be right, and need not be made again. If it is not done, or fails, the device rehashes after all.

use std::time::Duration;

use crate::model::{Cause, Observations, millis};

/// For how many periods before the limit a quick pass is tried.
const TRIES: u32 = 4;

/// When a device last read all its memory, by the host's uptime. It holds for one boot.
#[derive(Default)]
pub struct FullPasses {
    hashed_ms: Option<i64>,
    confirmed_ms: Option<i64>,
}

impl FullPasses {
    /// Takes the time of the oldest digest in a report.
    pub fn note_digests(&mut self, oldest_ms: i64) {
        self.hashed_ms = Some(oldest_ms);
    }

    /// Takes the start of a quick pass that matched.
    pub fn confirm(&mut self, began_ms: i64) {
        self.confirmed_ms = Some(began_ms);
    }

    /// The later of the two.
    pub fn latest_ms(&self) -> Option<i64> {
        self.hashed_ms.max(self.confirmed_ms)
    }

    /// Whether it is time for a quick pass.
    pub fn is_due(&self, now_ms: i64, limit: Duration, period: Duration) -> bool {
        let lead = (period * TRIES).min(limit / 2);
        self.latest_ms().is_some_and(|latest| now_ms - latest >= millis(limit - lead))
    }

    /// The age at which the device is to make its digests again.
    pub fn max_age(&self, now_ms: i64, limit: Duration) -> Duration {
        match self.confirmed_ms {
            Some(confirmed) if now_ms - confirmed < millis(limit) => Duration::MAX,
            _ => limit,
        }
    }

    /// A quick pass has one right answer only if the device matched last time, in this boot.
    pub fn is_steady(before: &Observations, now: &Observations) -> bool {
        before.cause == Cause::Matches
            && (&before.boot_id, &before.release) == (&now.boot_id, &now.release)
    }
}
