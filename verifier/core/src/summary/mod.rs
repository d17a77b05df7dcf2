//! An attestation in the user's terms. This is the JSON output, field for field.
#![expect(missing_docs, reason = "docs/reference/verifier.md describes each field")]

mod advice;
mod display;

use hydra_files::{Crash, Unmeasured};
use hydra_protocol::{Consistency, Fault, Health};
use serde::Serialize;

use self::advice::advice;
use crate::explain::{platform, reason};
use crate::replicas::HardwareFaults;
use crate::{Assumptions, Attestation, Device, Pages, Verdict, select};

#[derive(Serialize)]
pub struct Summary {
    pub verdict: Verdict,
    pub reason: String,
    pub advice: Vec<String>,
    pub platform: &'static str,
    pub address: String,
    pub mac: &'static str,
    pub lock: &'static str,
    pub shuffle: bool,
    pub incremental: bool,
    pub bytes: u64,
    pub device_time_ns: Option<u64>,
    pub regions: Vec<Selected>,
    pub not_measured: Vec<Unmeasured>,
    pub unmeasured_code: Vec<Unmeasured>,
    pub assumptions: Assumptions,
    pub consistency: Option<Guarantee>,
    pub digest_age_ns: Option<u64>,
    pub differences: Vec<Pages>,
    pub written: Vec<Pages>,
    pub acknowledged: Vec<String>,
    pub ignores_writes: bool,
    pub release: Option<String>,
    pub boot_id: Option<String>,
    pub boot_count: Option<u64>,
    pub sequence: Option<u64>,
    pub crashes: Option<Crashes>,
    pub hardware_faults: Option<HardwareFaults>,
    pub damaged_slot: Option<String>,
}

#[derive(Serialize)]
pub struct Selected {
    pub pd: String,
    pub region: String,
    pub start: u64,
    pub end: u64,
    pub unlocked: bool,
    #[serde(skip)]
    pub by_default: bool,
}

#[derive(Serialize)]
pub struct Guarantee {
    pub intervals: Vec<Interval>,
    pub writes_trapped: u32,
    pub longest_stall_ns: u64,
}

#[derive(Serialize)]
pub struct Interval {
    pub from_ns: u64,
    pub until_ns: u64,
}

#[derive(Serialize)]
pub struct Crashes {
    pub count: u32,
    pub restarts: u32,
    pub domains: Vec<String>,
    pub last_domain: Option<String>,
    pub last_fault: Option<&'static str>,
    pub last: Option<Crash>,
}

impl Summary {
    pub fn new(device: &Device, attestation: &Attestation) -> Self {
        let Attestation { diagnosis: finding, query, welcome, report, .. } = attestation;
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
            reason: reason(device.platform, finding),
            advice: advice(device, attestation),
            platform: platform(device.platform, finding),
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
            written: attestation.written.clone(),
            acknowledged: attestation.acknowledged.clone(),
            ignores_writes: attestation.ignores_writes,
            release: welcome.map(|welcome| hex::encode(welcome.release)),
            boot_id: boot_id.map(|id| id.to_string()),
            boot_count: boot_id.map(|id| id.count.get()).filter(|count| *count > 0),
            sequence: report.map(|report| report.sequence.get()),
            crashes: report
                .map(|report| Crashes::new(device, &report.health, attestation.last_crash.clone())),
            hardware_faults: attestation.hardware_faults.clone(),
            damaged_slot: None,
        }
    }

    /// The same, with what [`Device::slot_damage`] has found as its first advice.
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
        Self {
            intervals: intervals
                .map(|i| Interval { from_ns: i.from_ns.get(), until_ns: i.until_ns.get() })
                .collect(),
            writes_trapped: consistency.trapped.get(),
            longest_stall_ns: consistency.longest_stall_ns.get(),
        }
    }
}

impl Crashes {
    fn new(device: &Device, health: &Health, last: Option<Crash>) -> Self {
        let name =
            |id: u8| device.reference.supervised(id).map_or(format!("domain {id}"), Into::into);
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
