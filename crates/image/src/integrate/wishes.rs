//! The short file that says what is attestable.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};
use serde::Deserialize;
use toml::Spanned;

const FIX: &str = "compare it with docs/integrate.md";

/// A name, and where it stands in the file.
pub type Name = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Wishes {
    #[serde(rename = "version")]
    _version: u32,
    /// The devices that the application drives itself.
    #[serde(default)]
    pub keeps: Vec<Name>,
    /// Its domains that run below attest.
    #[serde(default)]
    pub background: Vec<Name>,
    /// Its domains that hold device registers.
    #[serde(default)]
    pub drivers: Vec<Name>,
    /// Its domains that could defeat attestation, as by DMA, and are relied on not to.
    #[serde(default)]
    pub trusted: Vec<Name>,
    /// Its regions, and the domains with programs, that may be both written and run.
    #[serde(default)]
    pub writable_code: Vec<Name>,
    pub snapshot_mib: Option<u8>,
    pub on_locked_write: Option<Name>,
    /// Who carries the datagrams, if the application has the network.
    pub network: Option<End>,
    /// Who gives the boot id, if the application has all its sources.
    pub boot_id: Option<End>,
    #[serde(default)]
    pub attest: BTreeMap<Name, Target>,
    #[serde(skip)]
    source: (PathBuf, String),
}

/// The application's end of a channel to attest.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct End {
    pub domain: Name,
    pub channel: Spanned<u8>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Target {
    pub restart: bool,
    fixed: Vec<Name>,
    per_device: Vec<Name>,
    self_loaded: Vec<Name>,
    mutable: Vec<Name>,
}

impl Target {
    /// Each thing that is named, with its `kind`.
    pub fn named(&self) -> impl Iterator<Item = (&Name, &'static str)> {
        let lists = [
            (&self.fixed, "fixed"),
            (&self.per_device, "per-device"),
            (&self.self_loaded, "self-loaded"),
            (&self.mutable, "mutable"),
        ];
        lists.into_iter().flat_map(|(names, kind)| names.iter().map(move |name| (name, kind)))
    }
}

impl Wishes {
    pub fn load(path: &Path) -> Result<Self> {
        let source = (path.into(), hydra_files::read_text(path, FIX)?.to_string());
        let wishes = Self { source, ..hydra_files::read_toml(path, FIX)? };
        ensure!(
            !wishes.attest.is_empty(),
            "{}: it names no target; add [attest.DOMAIN] for each",
            path.display()
        );
        Ok(wishes)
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
