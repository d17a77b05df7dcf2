//! Holds alerts of reboots back, so that one post can report a whole site.
//!
//! After a power cut the watcher finds the reboots one by one, over a whole period.

use std::time::Duration;

/// The least time without a new reboot that ends a batch. Even with a very short period, devices
/// that start together do not answer together.
const SHORTEST_QUIET: Duration = Duration::from_secs(2);

/// A device that keeps rebooting delays an alert by no more than this many quiet times.
const LONGEST_GATHERING: u32 = 5;

/// Decides when the reboots that are waiting are posted, as one alert.
pub struct RebootBatch {
    /// A batch ends once no new reboot has come for this long.
    quiet: Duration,
    waiting: Option<Waiting>,
}

/// The number of the newest waiting alert, and when that one and the first were seen.
struct Waiting {
    newest: i64,
    newest_at: Duration,
    first_at: Duration,
}

impl RebootBatch {
    /// Starts with no batch, for a watcher that attests each device once in `period`.
    pub fn new(period: Duration) -> Self {
        Self { quiet: period.max(SHORTEST_QUIET), waiting: None }
    }

    /// Returns whether to post now. `newest` is the number of the newest waiting reboot alert.
    pub fn is_over(&mut self, newest: Option<i64>, now: Duration) -> bool {
        let Some(newest) = newest else {
            self.waiting = None;
            return false;
        };
        let waiting = self.waiting.get_or_insert(Waiting { newest, newest_at: now, first_at: now });
        if waiting.newest != newest {
            waiting.newest = newest;
            waiting.newest_at = now;
        }
        let is_over = now - waiting.newest_at >= self.quiet
            || now - waiting.first_at >= self.quiet.saturating_mul(LONGEST_GATHERING);
        self.waiting.take_if(|_| is_over).is_some()
    }
}
