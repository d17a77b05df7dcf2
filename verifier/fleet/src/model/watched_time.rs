//! The fleet's own clock, which counts the time for which watchers have run.
//!
//! Roll-outs, automatic actions and the age of the history go by this clock, because no other will
//! do. The calendar can be stepped, a host's uptime starts again at each boot, and a PostgreSQL
//! server has only a calendar.

/// How often a watcher stores the clock.
const TICK_MS: i64 = 5_000;

/// The most that the clock advances without a tick. This bounds what a stopped watcher, a reboot of
/// the host or a step of a server's calendar can add.
const LONGEST_TICK_MS: i64 = 2 * TICK_MS;

/// The clock, as it was last stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WatchedTime {
    /// The clock's reading at the last tick.
    pub watched_ms: i64,
    /// The store's steady clock at that tick.
    pub ticked_ms: i64,
}

impl WatchedTime {
    /// Returns the reading when the store's steady clock shows `steady_ms`.
    pub fn at(self, steady_ms: i64) -> i64 {
        self.watched_ms + (steady_ms - self.ticked_ms).clamp(0, LONGEST_TICK_MS)
    }

    /// Returns the value to store, if a tick is due.
    pub fn tick(self, steady_ms: i64) -> Option<Self> {
        let is_due = !(0..TICK_MS).contains(&(steady_ms - self.ticked_ms));
        is_due.then(|| Self { watched_ms: self.at(steady_ms), ticked_ms: steady_ms })
    }
}
