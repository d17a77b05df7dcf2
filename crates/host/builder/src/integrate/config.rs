//! Parses `attest.toml`, in which the user says how HYDRA is added to a system.
//!
//! `docs/reference/attest-toml.md` explains every setting, and a test below holds it to these
//! types.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use hydra_manifest::Services;
use hydra_protocol::Service;
use serde::Deserialize;
use toml::Spanned;

use crate::description::names_of;

const FIX: &str =
    "compare it with what `hydra-image init` writes, and with docs/reference/attest-toml.md";

/// The one list of an `[attest.DOMAIN]` table that is not a `kind` of measurement.
pub const ERASABLE: &str = "erasable";

/// A name, and where it stands in the file.
pub type Name = Spanned<String>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct AttestConfig {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    pub keeps: Vec<Name>,
    pub background: Option<Vec<Name>>,
    pub budget: Option<Spanned<u32>>,
    pub period: Option<Spanned<u32>>,
    pub schedule_domain: Option<Name>,
    #[serde(default)]
    pub drivers: Vec<Name>,
    #[serde(default)]
    pub trusted: Vec<Name>,
    #[serde(default)]
    pub writable_code: Vec<Name>,
    #[serde(default)]
    pub unmeasured_code: Vec<Name>,
    #[serde(default)]
    pub expected_faults: Vec<Name>,
    pub identity_address: Option<Spanned<u64>>,
    pub snapshot_mib: Option<u8>,
    pub on_locked_write: Option<Name>,
    pub network: Option<Spanned<Network>>,
    pub disk: Option<Spanned<Disk>>,
    pub boot_id: Option<ChannelEnd>,
    pub recovery: Option<Spanned<Recovery>>,
    pub vault: Option<Spanned<Vault>>,
    pub linux: Option<Spanned<Linux>>,
    #[serde(default)]
    pub replicate: BTreeMap<Name, Replicate>,
    #[serde(default)]
    pub attest: BTreeMap<Name, DomainTable>,
    live_state: Option<bool>,
    #[serde(default)]
    pub live: BTreeMap<Name, LiveTable>,
    /// The file's path and text, for error messages.
    #[serde(skip)]
    source: (PathBuf, String),
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recovery {
    pub reset: bool,
    pub heal: bool,
    pub update: bool,
    pub trial_seconds: Option<u32>,
    pub watchdog_seconds: Option<u32>,
    pub health_reports: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Vault {
    pub rehash_seconds: Option<u32>,
    pub clients: BTreeMap<Name, VaultClient>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VaultClient {
    pub items: Option<u32>,
    pub bytes: Option<u32>,
    pub clean: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Linux {
    pub items: Option<u32>,
    pub bytes: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Replicate {
    pub copies: u32,
    pub cores: Option<Vec<u32>>,
    pub on_difference: Option<String>,
    pub timeout_ms: Option<u32>,
    pub check_ms: Option<u32>,
}

/// A `[live.DOMAIN]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LiveTable {
    pub check: Option<bool>,
    pub constant: Vec<Name>,
    pub ranges: BTreeMap<Name, Integers>,
    pub sets: BTreeMap<Name, Integers>,
    pub follow: Vec<Name>,
    pub ignore: Vec<Name>,
}

/// The values of a rule. It is an enum only because serde then allows a message of our own.
#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a rule takes a list of integers, and a name with a dot needs quotes"
)]
pub enum Integers {
    List(Vec<i64>),
}

/// Formats those of the XML attributes that have a value.
pub fn attributes<const N: usize>(all: [(&str, Option<impl Display>); N]) -> String {
    all.map(|(name, value)| value.map_or(String::new(), |n| format!(r#" {name}="{n}""#))).concat()
}

/// The application's end of a channel to attest.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChannelEnd {
    pub domain: Name,
    pub channel: Spanned<u8>,
}

/// The `[network]` table: either an sDDF driver, or the fields of a [`ChannelEnd`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Network {
    pub sddf: Option<Name>,
    #[serde(default)]
    pub per_device_macs: Vec<Name>,
    #[serde(default)]
    pub built_in_macs: Vec<Name>,
    pub domain: Option<Name>,
    pub channel: Option<Spanned<u8>>,
}

/// The `[disk]` table, with which HYDRA becomes a client of sDDF's block virtualiser.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disk {
    pub sddf: Option<Name>,
    pub partition: Option<Spanned<u32>>,
}

/// The lists of declarations that a system can make necessary.
#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Keeps,
    Drivers,
    Trusted,
    WritableCode,
    UnmeasuredCode,
}

impl List {
    pub const ALL: [Self; 5] =
        [Self::Keeps, Self::Drivers, Self::Trusted, Self::WritableCode, Self::UnmeasuredCode];

    pub fn key(self) -> &'static str {
        ["keeps", "drivers", "trusted", "writable-code", "unmeasured-code"][self as usize]
    }

    /// Returns the line of the file that gives the list these names.
    pub fn line<'n>(self, names: impl Iterator<Item = &'n String>) -> String {
        format!("{} = [{}]", self.key(), Vec::from_iter(names.map(|name| quoted(name))).join(", "))
    }
}

/// Returns whether the typed name stands for `name`, allowing for blanks around it.
pub fn means(typed: &Name, name: &str) -> bool {
    typed.get_ref() == name || typed.get_ref().trim() == name
}

/// Formats text as a TOML string.
pub fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

/// An `[attest.DOMAIN]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct DomainTable {
    pub restart: bool,
    fixed: Vec<Name>,
    per_device: Vec<Name>,
    self_loaded: Vec<Name>,
    mutable: Vec<Name>,
    erasable: Vec<Name>,
    pub untracked: Vec<Name>,
}

impl DomainTable {
    /// Yields each name in the table with its `kind`, which is the name of its list.
    pub fn named(&self) -> impl Iterator<Item = (&Name, &'static str)> {
        let lists = [
            (&self.fixed, "fixed"),
            (&self.per_device, "per-device"),
            (&self.self_loaded, "self-loaded"),
            (&self.mutable, "mutable"),
            (&self.erasable, ERASABLE),
        ];
        lists.into_iter().flat_map(|(names, kind)| names.iter().map(move |name| (name, kind)))
    }
}

impl AttestConfig {
    pub fn load(path: &Path) -> Result<Self> {
        let source = (path.into(), hydra_files::read_text(path, FIX)?.to_string());
        let mut config = Self { source, ..hydra_files::read_toml(path, FIX)? };
        config.keeps.iter_mut().for_each(|name| name.get_mut().make_ascii_lowercase());
        if let Some(linux) = &config.linux {
            config.vault.get_or_insert(Spanned::new(linux.span(), Vault::default()));
        }
        Ok(config)
    }

    pub fn list(&self, list: List) -> &[Name] {
        [&self.keeps, &self.drivers, &self.trusted, &self.writable_code, &self.unmeasured_code]
            [list as usize]
    }

    /// Returns the `trusted` list, and the domain that gives the boot id. Attest waits for that
    /// domain, and takes its word that the id is new.
    pub fn all_trusted(&self) -> Vec<Name> {
        self.trusted.iter().chain(self.boot_id.iter().map(|end| &end.domain)).cloned().collect()
    }

    pub fn checks_live_state(&self) -> bool {
        self.live_state != Some(false)
    }

    pub fn services(&self) -> Services {
        let Recovery { reset, heal, update, watchdog_seconds, .. } = self.recovery();
        let asked = [
            (Service::Reset, reset),
            (Service::Heal, heal),
            (Service::Erase, self.attest.values().any(|table| !table.erasable.is_empty())),
            (Service::Update, update),
            (Service::Watchdog, watchdog_seconds.is_some()),
        ];
        asked.into_iter().filter_map(|(service, asked)| asked.then_some(service)).collect()
    }

    /// Returns the attributes of `<hydra:recovery>`, if the file asks for any recovery service.
    pub fn recovery_attributes(&self) -> Option<String> {
        let Recovery { trial_seconds, watchdog_seconds, .. } = self.recovery();
        let offers = names_of(self.services());
        let times = [("trial_seconds", trial_seconds), ("watchdog_seconds", watchdog_seconds)];
        (!offers.is_empty()).then(|| format!(r#"offers="{offers}"{}"#, attributes(times)))
    }

    pub fn recovery(&self) -> Recovery {
        self.recovery.as_ref().map(Spanned::get_ref).cloned().unwrap_or_default()
    }

    pub fn path(&self) -> &Path {
        &self.source.0
    }

    /// Returns the file and line of a value, as `FILE:LINE`.
    pub fn place<T>(&self, value: &Spanned<T>) -> String {
        let line = self.source.1[..value.span().start].matches('\n').count() + 1;
        format!("{}:{line}", self.path().display())
    }

    pub fn error<T>(&self, value: &Spanned<T>, problem: impl Display) -> Error {
        anyhow!("{}: {problem}", self.place(value))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    /// Returns the path of every setting that the parser takes in and below a table. The keys come
    /// from serde's error for an unknown key, which lists the known ones.
    fn settings_in(table: &str) -> Option<BTreeSet<String>> {
        let error = toml::from_str::<super::AttestConfig>(&format!("{table}unknown = 0")).err()?;
        let known = error.message().strip_prefix("unknown field `unknown`")?;
        let paths = known.split('`').skip(1).step_by(2).map(|key| format!("{table}{key}"));
        let below = |path: String| {
            let inner = settings_in(&format!("{path}."));
            inner.or_else(|| settings_in(&format!("{path}.DOMAIN."))).unwrap_or([path].into())
        };
        Some(paths.flat_map(below).collect())
    }

    #[test]
    fn the_reference_page_lists_exactly_the_settings_that_the_parser_takes() {
        let mut table = String::new();
        let mut documented = BTreeSet::new();
        for line in include_str!("../../../../../docs/reference/attest-toml.md").lines() {
            if let Some(heading) = line.strip_prefix("## `[") {
                table = heading.replace("]`", ".");
            } else if let Some((key, _)) = line.strip_prefix("| `").and_then(|l| l.split_once('`'))
            {
                documented.insert(format!("{table}{key}"));
            }
        }
        assert_eq!(Some(documented), settings_in(""));
    }
}
