//! When to send again.

use std::time::Duration;

/// The first wait. It grows by half each time.
const FIRST_WAIT: Duration = Duration::from_millis(100);

/// The longest wait: twenty tries fit in ten seconds, and none comes fast enough to fill the
/// queue of a device that is busy measuring.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// By default the first try is due at once.
pub struct Backoff {
    pub due: Duration,
    pub tries: u32,
    wait: Duration,
    longest: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { due: Duration::ZERO, tries: 0, wait: FIRST_WAIT, longest: LONGEST_WAIT }
    }
}

impl Backoff {
    /// One whose waits go on growing, so that a fleet's silent devices cost little.
    pub fn unbounded() -> Self {
        Self { longest: Duration::MAX, ..Self::default() }
    }

    /// Whether it is time for a try, which is then counted.
    pub fn fire(&mut self, now: Duration) -> bool {
        if now < self.due {
            return false;
        }
        self.due = now + self.wait;
        self.tries = self.tries + 1;
        self.wait = (self.wait * 3 / 2).min(self.longest);
        true
    }
}
