//! The true time, and a host's two clocks, which follow it until they are disturbed.

use std::cell::Cell;

use crate::clock::{self, SIMULATED};
use crate::model::{Now, Time};

thread_local!(static TRUE_MS: Cell<i64> = const { Cell::new(0) });

pub fn start() {
    TRUE_MS.set(0);
    SIMULATED.set(Some(Now { calendar: Time(1_800_000_000_000), steady_ms: 100_000 }));
}

pub fn true_ms() -> i64 {
    TRUE_MS.get()
}

pub fn pass(ms: i64) {
    TRUE_MS.set(true_ms() + ms);
    step_calendar(ms);
    SIMULATED.set(Some(Now { steady_ms: clock::now().steady_ms + ms, ..clock::now() }));
}

pub fn step_calendar(ms: i64) {
    SIMULATED.set(Some(Now { calendar: Time(clock::now().calendar.0 + ms), ..clock::now() }));
}

/// Lets the host be off for `off_ms`, and then run until it has this uptime.
pub fn reboot_host(off_ms: i64, uptime_ms: i64) {
    pass(off_ms + uptime_ms);
    SIMULATED.set(Some(Now { steady_ms: uptime_ms, ..clock::now() }));
}
