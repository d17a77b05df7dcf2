//! Two clocks. Verdicts depend only on the one that nobody can set.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Serialize, Serializer};

/// The last millisecond that RFC 3339 can spell.
const END_OF_9999: i64 = 253_402_300_799_999;

/// One instant, by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// By the host's calendar.
    pub calendar: Time,
    /// Milliseconds since the host booted, sleep included. All its processes read the same.
    pub uptime_ms: i64,
}

/// Milliseconds since 1970 by the host's calendar. It is a label for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    /// Whole seconds since 1970.
    pub fn seconds(self) -> i64 {
        self.0 / 1000
    }
}

/// A duration in the unit of both clocks.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = UNIX_EPOCH + Duration::from_millis(self.0.clamp(0, END_OF_9999).unsigned_abs());
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
