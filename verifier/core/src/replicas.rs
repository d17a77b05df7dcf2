//! The faults that the voters of replicated domains have found. These types are also the JSON.

use std::fmt;

use hydra_files::Replicated;
use hydra_protocol::{Divergence, Faults, PAGE, Remedy, Symptom};
use serde::{Deserialize, Serialize};

use crate::text::count;

/// The divergences in one boot of a device. Only one in measured memory affects the verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardwareFaults {
    /// The number of faults in all domains since the boot.
    pub count: u32,
    /// The domains that had faults. The list is empty if the device gave no more than the count.
    pub domains: Vec<FaultyDomain>,
}

/// A replicated domain whose copies have diverged in this boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultyDomain {
    /// The name of the protection domain.
    pub pd: String,
    /// The number of copies that the image has.
    pub copies: u8,
    /// The number of copies that serve now. Zero means that the domain has been stopped.
    pub serving: u8,
    /// The number of faults in this domain since the boot.
    pub count: u32,
    /// How often the voter has restarted the domain.
    pub restarts: u32,
    /// The few faults that the voter still remembers, the oldest first.
    pub latest: Vec<HardwareFault>,
}

/// One divergence among the copies of a domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardwareFault {
    /// The fault's position among its domain's faults in this boot, from 1.
    pub number: u32,
    /// The device's uptime when the voter found the fault.
    pub uptime_ns: u64,
    /// The faulty copy, from 1, or `None` if nothing tells which copy is wrong.
    pub copy: Option<u8>,
    /// How the fault showed, such as `output`, `memory`, `crash` or `hang`.
    pub symptom: String,
    /// What the voter did: `rebuilding`, `repaired`, `restarted` or `stopped`.
    pub remedy: String,
    /// Whether the address lies in measured memory.
    pub measured: bool,
    /// Where the copy differed, or else where it crashed or hung.
    pub address: Option<u64>,
    /// The start of the page that has the address.
    pub page: Option<u64>,
    /// The function, object or region at the address.
    pub symbol: Option<String>,
}

impl HardwareFaults {
    /// Returns whether any domain has been stopped.
    pub fn has_stopped(&self) -> bool {
        self.domains.iter().any(|domain| domain.serving == 0)
    }

    /// Returns a line for each domain with faults that `known` lacks, and one for each such fault.
    pub fn lines_since(&self, known: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for domain in &self.domains {
            let seen =
                known.domains.iter().find(|old| old.pd == domain.pd).map_or(0, |old| old.count);
            if domain.count > seen {
                lines.push(domain.to_string());
            }
            let new = domain.latest.iter().filter(|fault| fault.number > seen);
            lines.extend(new.map(ToString::to_string));
        }
        if lines.is_empty() {
            let faults = count(self.count.into(), "fault");
            lines.push(format!("{faults} since boot; the device did not say which"));
        }
        lines
    }

    /// Returns a line for each domain, and one for each of its faults.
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
        write!(f, " ({})", self.remedy)?;
        if self.measured {
            f.write_str(". That memory is measured, and the others disagreed with it")?;
        }
        Ok(())
    }
}
