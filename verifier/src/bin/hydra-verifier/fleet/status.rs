//! A fleet in the user's terms. This is the JSON of the commands, the API and the webhook.

use std::collections::BTreeMap;

use clap::{Args, ValueEnum};
use hydra_files::Unmeasured;
use hydra_verifier::Pages;
use serde::{Deserialize, Serialize};

use super::clock::{Time, uptime_ms};
use super::evidence::{Finding, Record};
use super::policy::{Named, Policy, Release};
use super::standing::{Age, Cause, Verdict, standing};

#[derive(Serialize)]
pub struct DeviceStatus {
    pub id: String,
    pub group: String,
    pub verdict: Verdict,
    pub cause: Cause,
    pub reason: String,
    pub release: Option<Named>,
    pub target: Option<Named>,
    pub platform: String,
    pub address: Option<String>,
    pub generation: u32,
    pub revoked: bool,
    pub last_attempt: Option<Time>,
    pub last_trusted: Option<Time>,
    pub last_full_pass: Option<Time>,
    pub expires_in_ms: Option<i64>,
    pub boot_count: Option<u64>,
    pub crashes: u32,
    pub differences: Vec<Pages>,
    pub findings: Vec<Finding>,
    pub unmeasured_code: Vec<Unmeasured>,
}

impl DeviceStatus {
    /// As of now. `run` is that of the watcher, if one is running.
    pub fn new(record: Record, policy: &Policy, run: Option<i64>) -> Self {
        let pulse = record.pulse;
        let left_ms = pulse.filter(|p| Some(p.run) == run).map(|p| p.expires_ms - uptime_ms());
        let age = match left_ms {
            None => Age::Orphaned,
            Some(..=0) => Age::Expired,
            Some(_) => Age::Fresh,
        };
        Self {
            expires_in_ms: left_ms.filter(|left| *left > 0),
            ..Self::at_age(record, policy, age)
        }
    }

    pub fn at_age(record: Record, policy: &Policy, age: Age) -> Self {
        let ((cause, reason), target) = (standing(&record, policy, age), policy.target(&record));
        let Record { seen, pulse, .. } = record;
        let running = seen.release.as_ref().and_then(|id| policy.releases.get(id));
        let unmeasured_code = running.map_or(Vec::new(), |release| release.unmeasured_code.clone());
        let reason = match crate::text::unmeasured_code(&unmeasured_code) {
            Some(warning) => format!("{reason}; {warning}"),
            None => reason,
        };
        Self {
            id: record.id,
            group: record.group,
            verdict: cause.verdict(),
            cause,
            reason,
            release: seen.release.map(|id| policy.named(&id)),
            target,
            platform: record.platform,
            address: seen.reached_at.map(|address| address.to_string()).or(record.address),
            generation: record.generation,
            revoked: record.revoked,
            last_attempt: pulse.map(|pulse| pulse.attested),
            last_trusted: pulse.and_then(|pulse| pulse.trusted),
            last_full_pass: pulse.and_then(|pulse| pulse.full_pass),
            expires_in_ms: None,
            boot_count: seen.boot_count,
            crashes: seen.crashes,
            differences: seen.differences,
            findings: record.findings,
            unmeasured_code,
        }
    }

    /// Each symbol in the pages that differ or have a finding, once.
    pub fn changed_symbols(&self) -> Vec<&str> {
        let pages = self.findings.iter().flat_map(|f| &f.pages).chain(&self.differences);
        let mut symbols: Vec<_> = pages.flat_map(|run| &run.symbols).map(String::as_str).collect();
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    /// Labels and values, for people.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        vec![
            ("Group", self.group.clone()),
            ("Platform", self.platform.clone()),
            ("Address", or_dash(&self.address)),
            (
                "Key",
                format!(
                    "generation {}{}",
                    self.generation,
                    if self.revoked { ", revoked" } else { "" }
                ),
            ),
            ("Release", or_dash(&self.release)),
            ("Target", or_dash(&self.target)),
            ("Boot", or_dash(&self.boot_count)),
            ("Crashes", self.crashes.to_string()),
            ("Last attempt", or_dash(&self.last_attempt)),
            ("Last trusted", or_dash(&self.last_trusted)),
            ("Last full pass", or_dash(&self.last_full_pass)),
        ]
    }
}

pub fn or_dash(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

/// How many of a group's devices are trusted on the release that they were assigned last.
#[derive(Serialize)]
pub struct Rollout {
    pub group: String,
    pub release: Named,
    pub devices: usize,
    pub done: usize,
}

/// Which devices to list.
#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct Filter {
    /// Only devices with this text in their id, group, address, release or reason
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
    /// Only devices with this verdict
    #[arg(long, ignore_case = true)]
    pub verdict: Option<Verdict>,
    /// Only devices of this group
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
}

impl Filter {
    fn admits(&self, device: &DeviceStatus) -> bool {
        let found = |wanted: &String| {
            let (address, release) = (or_dash(&device.address), or_dash(&device.release));
            let wanted = wanted.trim().to_lowercase();
            let texts = [&device.id, &device.group, &address, &release, &device.reason];
            texts.iter().any(|text| text.to_lowercase().contains(&wanted))
        };
        self.verdict.is_none_or(|verdict| verdict == device.verdict)
            && self
                .group
                .as_ref()
                .is_none_or(|group| group.trim().eq_ignore_ascii_case(&device.group))
            && self.search.as_ref().is_none_or(found)
    }
}

#[derive(Serialize)]
pub struct FleetStatus {
    pub time: Time,
    pub watching: bool,
    /// These and `rollouts` count the whole fleet, whatever the filter.
    pub counts: BTreeMap<Verdict, usize>,
    pub rollouts: Vec<Rollout>,
    pub alerts_waiting: i64,
    /// How many devices the filter admits. `devices` may be one page of them.
    pub matching: usize,
    pub devices: Vec<DeviceStatus>,
}

impl FleetStatus {
    pub fn new(
        mut devices: Vec<DeviceStatus>,
        filter: &Filter,
        watching: bool,
        alerts_waiting: i64,
    ) -> Self {
        let mut counts: BTreeMap<_, _> =
            Verdict::value_variants().iter().map(|v| (*v, 0)).collect();
        let mut progress = BTreeMap::<_, (usize, usize)>::new();
        for device in &devices {
            *counts.entry(device.verdict).or_default() += 1;
            if let Some(target) = device.target.as_ref().filter(|_| !device.revoked) {
                let (devices, done) = progress.entry((&device.group, target)).or_default();
                *devices += 1;
                *done += usize::from(
                    device.verdict == Verdict::Trusted && device.release == device.target,
                );
            }
        }
        let rollouts = progress.into_iter().map(|((group, release), (devices, done))| Rollout {
            group: group.clone(),
            release: release.clone(),
            devices,
            done,
        });
        let rollouts = rollouts.collect();
        devices.retain(|device| filter.admits(device));
        devices.sort_by(|a, b| (a.verdict, &a.id).cmp(&(b.verdict, &b.id)));
        let (time, matching) = (Time::now(), devices.len());
        Self { time, watching, counts, rollouts, alerts_waiting, matching, devices }
    }
}

#[derive(Serialize)]
pub struct ReleaseStatus {
    #[serde(flatten)]
    pub release: Release,
    /// What it is assigned to.
    pub groups: Vec<String>,
    pub devices: Vec<String>,
    /// How many devices were last seen running it.
    pub running: i64,
}

/// An entry in a device's history.
#[derive(Serialize)]
pub struct Event {
    pub number: i64,
    pub time: Time,
    pub device: String,
    pub kind: String,
    pub verdict: Option<String>,
    pub text: String,
    pub pages: Vec<Pages>,
}
