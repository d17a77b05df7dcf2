//! `attest.toml`: what the user declares about the system.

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
    "compare it with what `hydra-image init` writes, and with docs/guides/integrate.md";

/// The list that is no `kind` of measurement.
pub const ERASABLE: &str = "erasable";

/// A name, and where it stands in the file.
pub type Name = Spanned<String>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct AttestConfig {
    #[serde(rename = "version")]
    _version: u32,
    /// The devices that the application drives itself.
    #[serde(default)]
    pub keeps: Vec<Name>,
    /// Its domains that run below attest. Without this, all do that could starve it.
    pub background: Option<Vec<Name>>,
    /// Attest's microseconds in every `period`.
    pub budget: Option<Spanned<u32>>,
    pub period: Option<Spanned<u32>>,
    /// HYDRA's part of a domain schedule.
    pub schedule_domain: Option<Name>,
    /// Its domains that hold device registers.
    #[serde(default)]
    pub drivers: Vec<Name>,
    /// Its domains that could defeat attestation, as by DMA, and are relied on not to.
    #[serde(default)]
    pub trusted: Vec<Name>,
    /// Its regions, and the domains with programs, that may be both written and run.
    #[serde(default)]
    pub writable_code: Vec<Name>,
    /// Its regions that may be run though they are not measured.
    #[serde(default)]
    pub unmeasured_code: Vec<Name>,
    /// Its children whose faults are part of their normal work, and so are no crashes.
    #[serde(default)]
    pub expected_faults: Vec<Name>,
    /// Where the boot loader leaves the identity, if not where the board says.
    pub identity_address: Option<Spanned<u64>>,
    pub snapshot_mib: Option<u8>,
    pub on_locked_write: Option<Name>,
    /// Who carries the datagrams, if the application has the network.
    pub network: Option<Spanned<Network>>,
    /// Who gives the boot id, if the application has all its sources.
    pub boot_id: Option<ChannelEnd>,
    pub recovery: Option<Spanned<Recovery>>,
    pub vault: Option<Spanned<Vault>>,
    pub linux: Option<Spanned<Linux>>,
    #[serde(default)]
    pub replicate: BTreeMap<Name, Replicate>,
    #[serde(default)]
    pub attest: BTreeMap<Name, Target>,
    #[serde(skip)]
    source: (PathBuf, String),
}

/// What a holder of the device key may have the device do. Declaring memory erasable adds `erase`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recovery {
    pub reset: bool,
    pub heal: bool,
    pub update: bool,
    /// How long a trial waits to be confirmed.
    pub trial_seconds: Option<u32>,
    /// How long a ticket lasts. Without this, none is needed.
    pub watchdog_seconds: Option<u32>,
    /// The domains that must report their health before a trial is kept.
    pub health_reports: Vec<Name>,
}

/// With this table the image has a vault, and so offers evidence.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Vault {
    /// A check of a client hashes a region anew after this long.
    pub rehash_seconds: Option<u32>,
    /// The domains that use it.
    pub clients: BTreeMap<Name, VaultClient>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VaultClient {
    pub items: Option<u32>,
    pub bytes: Option<u32>,
    /// Whether every request demands that the domain is clean, as it does by default.
    pub clean: Option<bool>,
}

/// With this table the vault serves a Linux on other harts, which has this quota there.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Linux {
    pub items: Option<u32>,
    pub bytes: Option<u32>,
}

/// With this table a domain runs as several copies, behind a voter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Replicate {
    pub copies: u32,
    /// One for each copy.
    pub cores: Option<Vec<u32>>,
    /// What follows when there is no majority.
    pub on_difference: Option<String>,
    /// How long the last copy may lag.
    pub timeout_ms: Option<u32>,
    /// The time between two comparisons of what the copies have written.
    pub check_ms: Option<u32>,
}

/// Those of these attributes that have a value.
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

/// Either the driver whose sDDF virtualisers HYDRA joins, or an [`ChannelEnd`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub sddf: Option<Name>,
    pub domain: Option<Name>,
    pub channel: Option<Spanned<u8>>,
}

/// The lists that a system can make necessary.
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

    /// The line of the file that gives it these names.
    pub fn line<'n>(self, names: impl Iterator<Item = &'n String>) -> String {
        format!("{} = [{}]", self.key(), Vec::from_iter(names.map(|name| quoted(name))).join(", "))
    }
}

/// Whether what was typed stands for `name`.
pub fn means(typed: &Name, name: &str) -> bool {
    typed.get_ref() == name || typed.get_ref().trim() == name
}

/// As a string of TOML.
pub fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Target {
    pub restart: bool,
    fixed: Vec<Name>,
    per_device: Vec<Name>,
    self_loaded: Vec<Name>,
    mutable: Vec<Name>,
    erasable: Vec<Name>,
    /// What is measured, but may be written and put back.
    pub untracked: Vec<Name>,
}

impl Target {
    /// Each thing that is named, with its `kind`.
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

    /// With the domain that gives the boot id: attest waits for it, and takes its word that the id is new.
    pub fn all_trusted(&self) -> Vec<Name> {
        self.trusted.iter().chain(self.boot_id.iter().map(|end| &end.domain)).cloned().collect()
    }

    /// The recovery services that it asks for.
    pub fn services(&self) -> Services {
        let Recovery { reset, heal, update, watchdog_seconds, .. } = self.recovery();
        let asked = [
            (Service::Reset, reset),
            (Service::Heal, heal),
            (Service::Erase, self.attest.values().any(|target| !target.erasable.is_empty())),
            (Service::Update, update),
            (Service::Watchdog, watchdog_seconds.is_some()),
        ];
        asked.into_iter().filter_map(|(service, asked)| asked.then_some(service)).collect()
    }

    /// The attributes of its `<hydra:recovery>`, if it asks for any.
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

    /// The file and line of a value.
    pub fn place<T>(&self, value: &Spanned<T>) -> String {
        let line = self.source.1[..value.span().start].matches('\n').count() + 1;
        format!("{}:{line}", self.path().display())
    }

    pub fn error<T>(&self, value: &Spanned<T>, problem: impl Display) -> Error {
        anyhow!("{}: {problem}", self.place(value))
    }
}
