//! Checks who can touch what in a finished image. `docs/reference/audit.md` lists the rules.
//!
//! Capabilities, mappings and budgets are read from the image's bytes, after every edit. The
//! `Claims` only name things and say what was declared.

mod authority;
mod capabilities;
mod claims;
mod devices;
mod inspector;
mod linux;
mod memory;
mod recovery;
mod replicas;
mod report;
#[cfg(test)]
mod tests;
mod time;
mod vault;

pub(crate) use claims::{Claims, RecoveryClaims, VaultClaims, VoterClaims};
pub(crate) use inspector::TABLES_REGION;
pub(crate) use replicas::FAULTS_REGION;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use hydra_files::typed::printable;

use crate::board::Board;
use crate::capdl::Image;
use authority::Authority;

/// A security rule that every image must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Rule {
    /// Only attest maps the key, and its own code, data and stack.
    Private,
    /// Only the monitor controls attest, and no untrusted domain controls a trusted one.
    Control,
    /// Attest's code is not writable.
    Code,
    /// Attest's windows are read-only, and show exactly the frames of the attestable regions.
    Windows,
    /// Only the fault handler holds frames, and only attestable ones, which start write-protected.
    /// A voter may hold the frames of its copies.
    Frames,
    /// Only the owner of an endpoint or a notification receives on it.
    Receive,
    /// Only declared drivers hold registers, and those that can do DMA are trusted.
    Devices,
    /// No undeclared memory is both writable and executable.
    WritableCode,
    /// No untrusted domain can starve attest, unless it keeps its own timing.
    Time,
    /// No undeclared memory is executable without being measured.
    UnmeasuredCode,
    /// Only attest sends commands to the recovery domain, which writes only the memory that can be
    /// healed or erased.
    Recovery,
    /// Only the vault calls attest. The vault's memory is private, and each mailbox has one client.
    Vault,
    /// A domain that reads what Linux writes is not trusted, and runs below attest.
    Linux,
    /// A copy holds no capability, and shares its memory only with its voter.
    Replicas,
    /// The inspector holds no thread, writes no memory but its own, and answers only attest.
    Inspector,
}

/// A right that a domain should not have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub rule: Rule,
    pub domain: String,
    /// The rest of a sentence that starts with the domain's name.
    pub right: String,
}

/// The result of an audit. Its `Display` form is a table of who can touch what.
pub struct Audit {
    pub violations: BTreeSet<Violation>,
    /// The domains that a verdict relies on.
    pub trusted: Vec<String>,
    /// The domains that keep their own timing, and with it could make the device unreachable.
    pub can_starve_attest: BTreeSet<String>,
    table: String,
}

impl Audit {
    /// Audits the release in a folder.
    pub fn of_folder(release: &Path) -> Result<Self> {
        let path = release.join("loader.img");
        let image = hydra_files::read(&path, Image::LIMIT, "name the folder of a release")?;
        Self::new(image, &Claims::load(release)?, &Board::load(release)?)
            .with_context(|| format!("cannot audit {}", path.display()))
    }

    pub(crate) fn new(image: Vec<u8>, claims: &Claims, board: &Board) -> Result<Self> {
        let image = Image::parse(image, board.architecture)?;
        let authority = Authority::new(&image, claims, board)?;
        let mut violations = BTreeSet::new();
        let checks: [(Rule, Check); 15] = [
            (Rule::Private, memory::private),
            (Rule::Control, capabilities::control),
            (Rule::Code, memory::code),
            (Rule::Windows, memory::windows),
            (Rule::Frames, capabilities::frames),
            (Rule::Receive, capabilities::receive),
            (Rule::Devices, devices::check),
            (Rule::WritableCode, memory::writable_code),
            (Rule::Time, time::check),
            (Rule::UnmeasuredCode, memory::unmeasured_code),
            (Rule::Recovery, recovery::check),
            (Rule::Vault, vault::check),
            (Rule::Linux, linux::check),
            (Rule::Replicas, replicas::check),
            (Rule::Inspector, inspector::check),
        ];
        for (rule, check) in checks {
            check(&authority, &mut |domain, right| {
                violations.insert(Violation { rule, domain: domain.into(), right });
            });
        }
        let is_allowed =
            |v: &Violation| v.rule == Rule::Time && claims.own_timing.contains(&v.domain);
        let can_starve_attest = violations.extract_if(.., is_allowed).map(|v| v.domain).collect();
        let trusted = authority.threads.iter().filter(|thread| thread.trusted);
        let mut trusted: Vec<_> = trusted.map(|thread| thread.name.to_owned()).collect();
        trusted.dedup();
        let table = report::table(&authority, &can_starve_attest)?;
        Ok(Self { violations, trusted, can_starve_attest, table })
    }
}

/// A callback that takes a domain's name, and the right that the domain should not have.
type ReportViolation<'a> = &'a mut dyn FnMut(&str, String);

type Check = fn(&Authority, ReportViolation);

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", printable(&self.domain), printable(&self.right))
    }
}
