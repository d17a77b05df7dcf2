//! Builds variants of `system.xml`. A variant that no longer fits that file panics.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hydra_builder::deploy::Identity;
use hydra_builder::{Inputs, Release};
use tempfile::TempDir;

use crate::{MACHINE, in_checkout};

/// A system description, and how to build it.
pub struct Variant {
    /// The description.
    pub xml: String,
    /// A folder under `board`.
    pub board: &'static str,
    /// The SDK's configuration.
    pub config: &'static str,
    /// A profile other than the board's.
    pub profile: Option<String>,
    /// The folder of ELF files, if not the one that `make test` fills.
    pub programs: Option<PathBuf>,
}

impl Variant {
    /// Exactly what `make image` builds.
    pub fn shipped() -> Self {
        let xml = include_str!("../../../../system.xml").into();
        Self { xml, board: MACHINE.board, config: "release", profile: None, programs: None }
    }

    /// With the malware as its workload, able to read the request ring.
    pub fn infected() -> Self {
        let wiretap = r#"<map mr="requests" vaddr="0x4000_0000" perms="r" hydra:as="wiretap"/>"#;
        Self::shipped().running("malware").in_workload(wiretap)
    }

    /// With a blank 64 KiB table, which is quicker to build.
    pub fn small() -> Self {
        Self::shipped().replace(r#"prefill_path="tables.bin""#, r#"size="0x1_0000""#)
    }

    /// With the table in 2 MiB pages.
    pub fn with_large_pages(self) -> Self {
        self.replace(r#"name="tables" page_size="0x1000""#, r#"name="tables""#)
    }

    /// With the workload on a core of its own, where it needs no budget.
    pub fn on_two_cores(self) -> Self {
        let moved = self.replace(r#"budget="400" period="1000""#, r#"cpu="1""#);
        Self { config: "smp-release", ..moved }
    }

    /// With these recovery services under any profile, and any more attributes for them.
    pub fn offering(self, services: &str, more: &str) -> Self {
        let offers = format!(r#"offers="{services}" {more}"#);
        self.replace(r#"offers="reset heal" profile="research""#, &offers)
    }

    /// With a program of `tests/hostile` as the workload.
    pub fn running(self, program: &str) -> Self {
        self.replace("workload.elf", &format!("{program}.elf"))
    }

    /// Gives the workload a page that is neither attested nor reset.
    pub fn with_scratch(self) -> Self {
        let map = r#"<map mr="scratch" vaddr="0x3000_0000" hydra:as="scratch"/>"#;
        self.replace("</system>", r#"<memory_region name="scratch" size="0x1000"/></system>"#)
            .in_workload(map)
    }

    /// Adds elements to the workload.
    pub fn in_workload(self, xml: &str) -> Self {
        let anchor = r#"<hydra:attestable name="tables" mr="tables"/>"#;
        self.replace(anchor, &format!("{anchor}{xml}"))
    }

    /// Replaces the one place that has `from`.
    pub fn replace(mut self, from: &str, to: &str) -> Self {
        assert_eq!(self.xml.matches(from).count(), 1, "{from}");
        self.xml = self.xml.replace(from, to);
        self
    }

    /// The number of the line that has `text`.
    pub fn line_of(&self, text: &str) -> usize {
        self.xml.lines().position(|line| line.contains(text)).expect(text) + 1
    }

    /// Builds it with the SDK that the Makefile names.
    pub fn build(&self) -> Result<Release> {
        let folder = tempfile::tempdir()?;
        let system = folder.path().join("variant.xml");
        fs::write(&system, &self.xml)?;
        Release::build(&Inputs {
            system,
            board: in_checkout("board").join(self.board),
            sdk: in_checkout(std::env::var_os("MICROKIT_SDK").context("run this through make")?),
            config: self.config.into(),
            search_path: vec![
                self.programs.clone().unwrap_or_else(|| programs(self.board, self.config)),
            ],
            profile: self.profile.clone(),
            ..Inputs::default()
        })
    }
}

/// Where `make test` leaves the ELF files for a board and a configuration.
pub fn programs(board: &str, config: &str) -> PathBuf {
    in_checkout("build/test").join(board).join(config)
}

/// A device on DHCP.
pub fn identity() -> Identity {
    Identity {
        address: "127.0.0.1".parse().ok(),
        ..Identity::new("test".parse().expect("it is an id"))
    }
}

/// The files of a new device, with a key of its own.
pub fn provision(release: &Release) -> TempDir {
    let folder = tempfile::tempdir().expect("there is room for a folder");
    release.write_device(&identity(), folder.path()).expect("there is room for a device");
    folder
}
