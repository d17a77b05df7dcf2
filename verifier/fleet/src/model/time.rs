//! Calendar time and steady time. No verdict depends on the calendar, which can be stepped.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The last millisecond that RFC 3339 can spell.
const END_OF_9999: i64 = 253_402_300_799_999;

/// One instant, by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub calendar: Time,
    /// Milliseconds by a clock that all who share a store read alike: the host's uptime, sleep
    /// included, or a database server's clock.
    pub steady_ms: i64,
}

/// Milliseconds since 1970 by the host's calendar, for labelling events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    /// Parses a date, a time, or a duration before `now`. A time without a zone is in UTC.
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

    pub fn seconds(self) -> i64 {
        self.0 / 1000
    }
}

/// Converts a duration to milliseconds, and saturates if it is too long.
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

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?, Self(0)).map_err(serde::de::Error::custom)
    }
}
