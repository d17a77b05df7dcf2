//! An attestation as `hydra-verifier attest` prints it, in text or JSON.

mod advice;
mod display;

use hydra_files::{Anomaly, Crash, Unmeasured};
use hydra_protocol::{Consistency, Fault, Health};
use serde::Serialize;

use self::advice::advice;
use crate::explain::{platform, reason};
use crate::replicas::HardwareFaults;
use crate::{Assumptions, Attestation, Device, Pages, Verdict, select};

/// An attestation in the user's terms. A field that the device did not supply is `None`.
#[derive(Serialize)]
pub struct Summary {
    /// The result, for programs to test.
    pub verdict: Verdict,
    /// The verdict's cause, as a sentence for people. Its wording may change.
    pub reason: String,
    /// Sentences that say what the operator may want to know or try next.
    pub advice: Vec<String>,
    /// The platform that answered or, if none did, the enrolled one.
    pub platform: &'static str,
    /// The host and port that were asked.
    pub address: String,
    /// The name of the measurement's algorithm.
    pub mac: &'static str,
    /// The name of the lock that kept memory consistent.
    pub lock: &'static str,
    /// Whether the pages were visited in a keyed random order.
    pub shuffle: bool,
    /// Whether only written pages were to be hashed again.
    pub incremental: bool,
    /// The number of bytes that the device read, or 0 without a report.
    pub bytes: u64,
    /// The time from the device taking the request to having its report, by its own clock.
    pub device_time_ns: Option<u64>,
    /// The memory that was asked for.
    pub regions: Vec<Selected>,
    /// The memory that the verdict says nothing about.
    pub not_measured: Vec<Unmeasured>,
    /// The unmeasured memory that can be run as code.
    pub unmeasured_code: Vec<Unmeasured>,
    /// What the verdict takes on trust.
    pub assumptions: Assumptions,
    /// When the measurement equalled memory, and what that cost the writers.
    pub consistency: Option<Guarantee>,
    /// For an incremental query, the age of the oldest digest that the device used.
    pub digest_age_ns: Option<u64>,
    /// The pages that differ from the reference.
    pub differences: Vec<Pages>,
    /// The anomalies in the domains' live state.
    pub anomalies: Vec<Anomaly>,
    /// The written pages, as in [`Attestation::written`].
    pub written: Vec<Pages>,
    /// The regions, as `pd/region`, whose earlier writes in this boot were acknowledged.
    pub acknowledged: Vec<String>,
    /// Whether the user chose not to read the record of writes.
    pub ignores_writes: bool,
    /// The id of the release that the device booted, in hexadecimal.
    pub release: Option<String>,
    /// The id of the device's boot, in hexadecimal.
    pub boot_id: Option<String>,
    /// The boot's number, if the device has a counter.
    pub boot_count: Option<u64>,
    /// The number of measurements in this boot, including this one.
    pub sequence: Option<u64>,
    /// The domains' crashes since the boot.
    pub crashes: Option<Crashes>,
    /// What the voters of replicated domains have found since the boot.
    pub hardware_faults: Option<HardwareFaults>,
    /// A sentence about the device's active slot, if that is damaged.
    pub damaged_slot: Option<String>,
}

/// A region that was asked for, or the part of it that was.
#[derive(Serialize)]
pub struct Selected {
    /// The protection domain that owns the region.
    pub pd: String,
    /// The region's name within that domain.
    pub region: String,
    /// The first selected address.
    pub start: u64,
    /// The address just past the selection.
    pub end: u64,
    /// Whether the region can be written but is neither locked nor tracked.
    pub unlocked: bool,
    /// Whether the region is measured by default, without having been declared.
    #[serde(skip)]
    pub by_default: bool,
}

/// What the lock guaranteed for one measurement, and what it cost.
#[derive(Serialize)]
pub struct Guarantee {
    /// The times at which the measurement equalled memory. Empty if there is no such instant.
    pub intervals: Vec<Interval>,
    /// The number of writes that hit a locked page.
    pub writes_trapped: u32,
    /// The longest time for which a writer was held up.
    pub longest_stall_ns: u64,
}

/// A span of the device's uptime, which may be a single instant.
#[derive(Serialize)]
pub struct Interval {
    /// The uptime at which the span starts.
    pub from_ns: u64,
    /// The uptime at which the span ends.
    pub until_ns: u64,
}

/// The crashes of a device's domains in one boot.
#[derive(Serialize)]
pub struct Crashes {
    /// The number of crashes in all domains.
    pub count: u32,
    /// The number of times that a domain was restarted.
    pub restarts: u32,
    /// The domains that have crashed.
    pub domains: Vec<String>,
    /// The domain that crashed most recently.
    pub last_domain: Option<String>,
    /// The kind of the most recent crash, such as `bad write`.
    pub last_fault: Option<&'static str>,
    /// The most recent crash with its location, if the device keeps a crash log.
    pub last: Option<Crash>,
}

impl Summary {
    /// Summarises an attestation of `device`.
    pub fn new(device: &Device, attestation: &Attestation) -> Self {
        let Attestation { diagnosis, query, welcome, report, .. } = attestation;
        let regions = device.reference.regions();
        let coverage = device.reference.coverage();
        let selected = query.selection.extents(regions).into_iter().flatten().map(|extent| {
            let region = &regions[extent.region];
            Selected {
                pd: region.pd.clone(),
                region: region.name.clone(),
                start: region.start + extent.offsets.start as u64,
                end: region.start + extent.offsets.end as u64,
                unlocked: coverage.unlocked.contains(&extent.region),
                by_default: coverage.by_default.contains(&extent.region),
            }
        });
        let boot_id = welcome.filter(|welcome| welcome.cause == 0).map(|welcome| welcome.boot_id);
        Self {
            verdict: attestation.verdict(),
            reason: reason(device.platform, diagnosis),
            advice: advice(device, attestation),
            platform: platform(device.platform, diagnosis),
            address: device.address.to_string(),
            mac: query.mac.name(),
            lock: query.lock.text(),
            shuffle: query.shuffle,
            incremental: query.incremental.is_some(),
            bytes: report.map_or(0, |report| report.bytes.get()),
            device_time_ns: report.map(|report| report.device_time_ns.get()),
            regions: selected.collect(),
            not_measured: select::left_out(&device.reference, query.selection),
            unmeasured_code: coverage.unmeasured_code.clone(),
            assumptions: Assumptions::of(&device.reference),
            consistency: attestation.consistency().map(Guarantee::from),
            digest_age_ns: query.incremental.and(report.map(|report| report.digest_age_ns.get())),
            differences: attestation.differences.clone(),
            anomalies: attestation.anomalies.clone(),
            written: attestation.written.clone(),
            acknowledged: attestation.acknowledged.clone(),
            ignores_writes: attestation.ignores_writes,
            release: welcome.map(|welcome| hex::encode(welcome.release)),
            boot_id: boot_id.map(|id| id.to_string()),
            boot_count: boot_id.map(|id| id.count.get()).filter(|count| *count > 0),
            sequence: report.map(|report| report.attestation_number.get()),
            crashes: report
                .map(|report| Crashes::new(device, &report.health, attestation.last_crash.clone())),
            hardware_faults: attestation.hardware_faults.clone(),
            damaged_slot: None,
        }
    }

    /// Adds what [`Device::slot_damage`] has found, and makes it the first advice.
    pub fn with_damaged_slot(mut self, damage: Option<String>) -> Self {
        if let Some(damage) = &damage {
            self.advice.insert(0, format!("The device reports that {damage}."));
        }
        Self { damaged_slot: damage, ..self }
    }
}

impl From<Consistency> for Guarantee {
    fn from(consistency: Consistency) -> Self {
        let intervals = consistency.intervals.iter().filter(|interval| interval.until_ns != 0);
        let intervals =
            intervals.map(|i| Interval { from_ns: i.from_ns.get(), until_ns: i.until_ns.get() });
        Self {
            intervals: intervals.collect(),
            writes_trapped: consistency.trapped.get(),
            longest_stall_ns: consistency.longest_stall_ns.get(),
        }
    }
}

impl Crashes {
    fn new(device: &Device, health: &Health, last: Option<Crash>) -> Self {
        let name = |id: u8| device.reference.domain_name(id);
        let ids = (0..u64::BITS as u8).filter(|id| health.crashed.get() >> id & 1 == 1);
        Self {
            count: health.crashes.get(),
            restarts: health.restarts.get(),
            domains: ids.map(name).collect(),
            last_domain: (health.crashes > 0).then(|| name(health.last_domain)),
            last_fault: Fault::from_code(health.last_fault).map(Fault::text),
            last,
        }
    }
}
