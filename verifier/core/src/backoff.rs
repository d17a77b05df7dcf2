//! The schedule for retransmitting a datagram that has not been answered.

use std::time::Duration;

/// The wait after the first try. Each later wait is half as long again.
const FIRST_WAIT: Duration = Duration::from_millis(100);

/// The longest wait: twenty tries fit in ten seconds, and none comes fast enough to fill the
/// queue of a device that is busy measuring.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// A retransmission timer. The first try is due at once.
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
    /// Returns a timer whose waits keep growing, so that a fleet's silent devices cost little.
    pub fn unbounded() -> Self {
        Self { longest: Duration::MAX, ..Self::default() }
    }

    /// Returns a timer that always waits for the same time.
    pub fn every(wait: Duration) -> Self {
        Self { wait, longest: wait, ..Self::default() }
    }

    /// Returns whether a try is due. If so, counts the try and schedules the next one.
    pub fn fire(&mut self, now: Duration) -> bool {
        if now < self.due {
            return false;
        }
        self.due = now + self.wait;
        self.tries += 1;
        self.wait = (self.wait * 3 / 2).min(self.longest);
        true
    }
}
