//! What each MAC and each lock costs on one device, by its own clock.

use std::time::Duration;

use hydra_protocol::{RefusalCause, Report};
use serde::Serialize;

use crate::{Algorithm, Attestation, Device, Diagnosis, Error, Lock, Query, select};

/// The median of several attestations. This is the JSON output, field for field.
#[derive(Serialize)]
#[expect(missing_docs, reason = "docs/reference/verifier.md describes each field")]
pub struct Timing {
    pub mac: &'static str,
    pub lock: &'static str,
    pub bytes: Option<u64>,
    pub device_time_ns: Option<u64>,
    pub longest_stall_ns: Option<u64>,
    /// Why there are no figures.
    pub skipped: Option<&'static str>,
}

/// `default` with each MAC, and then with each other lock.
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

/// Whether a query can pause the workload, discard its writes or, under the `stop` policy, crash it.
///
/// Only `none`, `copy-lazy` and `detect` let every write go ahead.
pub fn is_disruptive(query: Query) -> bool {
    !matches!(query.lock, Lock::None | Lock::CopyLazy | Lock::Detect)
}

/// Attests once for each item of `runs`. The inner error is an attestation that leaves no point in going on.
pub fn time(
    device: &Device,
    query: Query,
    runs: impl IntoIterator,
    timeout: Duration,
) -> Result<Result<Timing, Attestation>, Error> {
    let mut reports = Vec::new();
    let mut skipped = None;
    for _ in runs {
        let attestation = device.attest_ignoring_writes(query, timeout, Device::LOAD_TIME)?;
        match attestation.diagnosis {
            Diagnosis::Matches => reports.extend(attestation.report.map(|report| *report)),
            Diagnosis::Interrupted(_) => skipped = Some("ended by a write"),
            Diagnosis::Refused(code) if is_forbidden(code) => skipped = Some("not in its profile"),
            Diagnosis::Refused(code) if code == RefusalCause::Unsupported as u8 => {
                skipped = Some("not in its image")
            }
            _ => return Ok(Err(attestation)),
        }
    }
    Ok(Ok(Timing::new(query, reports, skipped)))
}

fn is_forbidden(cause: u8) -> bool {
    matches!(
        RefusalCause::from_code(cause),
        Some(RefusalCause::MacForbidden | RefusalCause::LockForbidden)
    )
}

impl Timing {
    /// The row of a query that was not made.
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
