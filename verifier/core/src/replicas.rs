//! What the voters of replicated domains have found. This is the JSON too.
#![expect(missing_docs, reason = "docs/guides/replicas.md describes each field")]

use std::fmt;

use hydra_files::Replicated;
use hydra_protocol::{Divergence, Faults, PAGE, Remedy, Symptom};
use serde::{Deserialize, Serialize};

use crate::text::count;

/// The divergences in one boot of a device. They have no bearing on its verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardwareFaults {
    pub count: u32,
    /// Those that had any. It is empty if the device gave no more than the count.
    pub domains: Vec<FaultyDomain>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultyDomain {
    pub pd: String,
    pub copies: u8,
    pub serving: u8,
    pub count: u32,
    pub restarts: u32,
    /// From the oldest on.
    pub latest: Vec<HardwareFault>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardwareFault {
    pub number: u32,
    pub uptime_ns: u64,
    pub copy: Option<u8>,
    pub symptom: String,
    pub remedy: String,
    pub measured: bool,
    pub address: Option<u64>,
    pub page: Option<u64>,
    pub symbol: Option<String>,
}

impl HardwareFaults {
    /// Whether any domain has been stopped.
    pub fn has_stopped(&self) -> bool {
        self.domains.iter().any(|domain| domain.serving == 0)
    }

    /// For people: a line for each domain, and then one for each of its faults that came after `known`.
    pub fn lines_since(&self, known: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for domain in &self.domains {
            let seen =
                known.domains.iter().find(|old| old.pd == domain.pd).map_or(0, |old| old.count);
            let new = domain.latest.iter().filter(|fault| fault.number > seen);
            lines.extend(
                (domain.count > seen)
                    .then(|| domain.to_string())
                    .into_iter()
                    .chain(new.map(ToString::to_string)),
            );
        }
        if lines.is_empty() {
            lines.push(format!(
                "{} since boot; the device did not say which",
                count(self.count.into(), "fault")
            ));
        }
        lines
    }

    /// The same for all.
    pub fn lines(&self) -> Vec<String> {
        self.lines_since(&Self::default())
    }
}

impl FaultyDomain {
    pub(crate) fn new(domain: &Replicated, faults: &Faults) -> Self {
        let known = faults.latest.iter().chain(&faults.changed).filter(|found| found.number != 0);
        let mut latest = Vec::from_iter(known.map(|found| HardwareFault::new(domain, found)));
        latest.sort_by_key(|fault| fault.number);
        latest.dedup_by_key(|fault| fault.number);
        Self {
            pd: domain.name().into(),
            copies: domain.copies.len() as u8,
            serving: faults.serving,
            count: faults.count.get(),
            restarts: faults.restarts.get(),
            latest,
        }
    }
}

impl HardwareFault {
    fn new(domain: &Replicated, found: &Divergence) -> Self {
        let address = Some(found.address.get()).filter(|address| *address != 0);
        Self {
            number: found.number.get(),
            uptime_ns: found.time_ns.get(),
            copy: Some(found.copy).filter(|copy| *copy != 0),
            symptom: Symptom::from_code(found.symptom).map_or("unknown", Symptom::text).into(),
            remedy: Remedy::from_code(found.remedy).map_or("unknown", Remedy::text).into(),
            measured: found.is_measured != 0,
            address,
            page: address.map(|address| address - address % PAGE as u64),
            symbol: address.and_then(|address| domain.symbol_at(address)).map(Into::into),
        }
    }
}

impl fmt::Display for FaultyDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {} since boot; ", count(self.count.into(), "fault"), self.pd)?;
        match self.serving {
            0 => f.write_str("it is STOPPED until the device reboots"),
            serving => write!(f, "{serving} of its {} copies serve", self.copies),
        }
    }
}

impl fmt::Display for HardwareFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = self.copy.map_or("one copy".into(), |copy| format!("copy {copy}"));
        write!(f, "at uptime {:.3} s ", self.uptime_ns as f64 / 1e9)?;
        match Symptom::from_text(&self.symptom) {
            Some(Symptom::Voter) => write!(f, "the voter found its own state damaged"),
            Some(Symptom::CommonCrash) => {
                write!(f, "the copies crashed alike, which points at the software")
            }
            Some(Symptom::Crash) => write!(f, "{who} crashed"),
            Some(Symptom::Hang) => write!(f, "{who} hung"),
            _ => write!(f, "{who} differed in its {}", self.symptom),
        }?;
        if let (Some(address), Some(page)) = (self.address, self.page) {
            let symbol =
                self.symbol.as_ref().map_or(String::new(), |symbol| format!(", in {symbol}"));
            write!(f, ": {address:#x} on the page {page:#x}{symbol}")?;
        }
        let measured = if self.measured {
            ". That memory is measured, and the others disagreed with it"
        } else {
            ""
        };
        write!(f, " ({}){measured}", self.remedy)
    }
}
