//! Two clocks. Verdicts depend only on the one that nobody can set.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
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

/// Whether a watcher is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watching {
    /// None is.
    Stopped,
    /// One is, but it may know of findings that it cannot store.
    Behind,
    /// The one with this run is, and it stores what it finds.
    Recording(i64),
}

/// All that decides whether evidence is fresh.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The time.
    pub now: Now,
    /// The watcher.
    pub watching: Watching,
}

/// Milliseconds since 1970 by the host's calendar. It is a label for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    /// Reads a date, a time, or how long before `now`. Without a zone it is in UTC, as all output is.
    pub fn parse(text: &str, now: Self) -> Result<Self> {
        let text = text.trim();
        let spellings = ["", "Z", ":00Z", "T00:00:00Z"].map(|end| format!("{text}{end}"));
        let exact = spellings.iter().find_map(|s| chrono::DateTime::parse_from_rfc3339(s).ok());
        let ago = || humantime::parse_duration(text.trim_end_matches("ago").trim_end()).ok();
        let time = exact.map(|time| time.timestamp_millis());
        time.or_else(|| Some(now.0.saturating_sub(millis(ago()?)))).map(Self).with_context(|| {
            format!("{text:?} is not a time such as 2026-03-01, 2026-03-01T14:30:00+01:00 or 2h")
        })
    }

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
