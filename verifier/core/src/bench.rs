//! Times each MAC and each lock on one device, by the device's own clock.

use std::time::Duration;

use hydra_protocol::RefusalCause::{self, LockForbidden, MacForbidden, Unsupported};
use hydra_protocol::Report;
use serde::Serialize;

use crate::{Algorithm, Attestation, Device, Diagnosis, Error, Lock, Query, select};

/// The cost of one query over several attestations: one row of `bench --json`.
#[derive(Serialize)]
pub struct Timing {
    /// The name of the measurement's algorithm.
    pub mac: &'static str,
    /// The name of the lock.
    pub lock: &'static str,
    /// The number of bytes that one measurement read.
    pub bytes: Option<u64>,
    /// The median time from the device taking a request to having its report.
    pub device_time_ns: Option<u64>,
    /// The longest time for which a writer was stalled in any of the runs.
    pub longest_stall_ns: Option<u64>,
    /// Why the row has no figures, if it has none.
    pub skipped: Option<&'static str>,
}

/// Returns the queries to time: `default` with each MAC, and then with each other lock.
pub fn queries(device: &Device, default: Query) -> Vec<Query> {
    let macs = Algorithm::ALL.map(|mac| (mac, default.lock));
    let other_locks = Lock::ALL.iter().filter(|lock| **lock != default.lock);
    let query = |(mac, lock): (Algorithm, Lock)| {
        let mut query = default;
        query.mac = mac;
        query.lock = lock;
        query.pivot = select::default_pivot(&device.reference, query);
        query
    };
    macs.into_iter().chain(other_locks.map(|lock| (default.mac, *lock))).map(query).collect()
}

/// Returns whether a query can pause the workload, discard its writes or, under the `stop` policy,
/// crash it. Only `none`, `copy-lazy` and `detect` let every write go ahead.
pub fn is_disruptive(query: Query) -> bool {
    !matches!(query.lock, Lock::None | Lock::CopyLazy | Lock::Detect)
}

/// Attests once for each item of `runs`, and returns the timing. The inner error is an attestation
/// that makes further runs pointless, such as a mismatch or a timeout.
pub fn time(
    device: &Device,
    query: Query,
    runs: impl IntoIterator,
    timeout: Duration,
) -> Result<Result<Timing, Attestation>, Error> {
    let mut reports = Vec::new();
    let mut skipped = None;
    for _ in runs {
        let attestation = device.attest_with(query, None, timeout, Device::LOAD_TIME)?;
        match attestation.diagnosis {
            Diagnosis::Matches => reports.extend(attestation.report.map(|report| *report)),
            Diagnosis::Interrupted(_) => skipped = Some("ended by a write"),
            Diagnosis::Refused(code) => match RefusalCause::from_code(code) {
                Some(MacForbidden | LockForbidden) => skipped = Some("not in its profile"),
                Some(Unsupported) => skipped = Some("not in its image"),
                _ => return Ok(Err(attestation)),
            },
            _ => return Ok(Err(attestation)),
        }
    }
    Ok(Ok(Timing::new(query, reports, skipped)))
}

impl Timing {
    /// Returns the row for a query that was not sent.
    pub fn skipped(query: Query, why: &'static str) -> Self {
        Self::new(query, Vec::new(), Some(why))
    }

    fn new(query: Query, mut reports: Vec<Report>, skipped: Option<&'static str>) -> Self {
        reports.sort_by_key(|report| report.device_time_ns.get());
        let median = reports.get(reports.len() / 2);
        Self {
            mac: query.mac.name(),
            lock: query.lock.text(),
            bytes: median.map(|report| report.bytes.get()),
            device_time_ns: median.map(|report| report.device_time_ns.get()),
            longest_stall_ns: reports.iter().map(|r| r.consistency.longest_stall_ns.get()).max(),
            skipped: skipped.filter(|_| median.is_none()),
        }
    }
}
