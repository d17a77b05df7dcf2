//! The one place where the fleet reads the host's clocks, so that tests can simulate them.

use std::time::{SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::model::{Now, Time, millis};

#[cfg(test)]
thread_local! {
    /// The simulated clocks, if a simulation runs on this thread.
    pub static SIMULATED: std::cell::Cell<Option<Now>> = const { std::cell::Cell::new(None) };
}

pub fn now() -> Now {
    #[cfg(test)]
    if let Some(now) = SIMULATED.get() {
        return now;
    }
    #[cfg(target_os = "linux")]
    let uptime = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let uptime = clock_gettime(ClockId::Monotonic);
    Now {
        calendar: Time(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, millis)),
        steady_ms: uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000,
    }
}
