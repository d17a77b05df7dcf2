//! Builds variants of `system.xml` by replacing text in it. A replacement that no longer matches
//! panics, so that no test silently runs on the wrong system.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hydra_builder::deploy::Identity;
use hydra_builder::{Inputs, Release};
use tempfile::TempDir;

use crate::{MACHINE, in_checkout};

const SHORT_TABLE: &str = "short-table.bin";

/// A system description, and how to build it.
pub struct Variant {
    pub xml: String,
    /// A folder under `board`.
    pub board: &'static str,
    /// The SDK's configuration.
    pub config: &'static str,
    /// A profile other than the board's.
    pub profile: Option<String>,
    /// The folder of ELF files, if not the one that `make test` fills.
    pub programs: Option<PathBuf>,
    /// How much of the example's table the workload gets, if not all of it.
    pub table_bytes: Option<usize>,
}

impl Variant {
    /// Returns exactly what `make image` builds.
    pub fn shipped() -> Self {
        let xml = include_str!("../../../../system.xml").into();
        let board = MACHINE.board;
        Self { xml, board, config: "release", profile: None, programs: None, table_bytes: None }
    }

    /// Returns the system with the malware as its workload, able to read the request ring.
    pub fn infected() -> Self {
        let wiretap = r#"<map mr="requests" vaddr="0x4000_0000" perms="r" hydra:as="wiretap"/>"#;
        Self::shipped().running("malware").in_workload(wiretap)
    }

    /// Returns the system with a blank 64 KiB table, which is quicker to build.
    pub fn small() -> Self {
        Self::shipped().replace(r#"prefill_path="tables.bin""#, r#"size="0x1_0000""#)
    }

    /// Returns the shipped system under `make soak`, and otherwise one with a table of 1 MiB.
    pub fn short_or_shipped() -> Self {
        Self::shipped().with_short_table(1 << 20)
    }

    /// Keeps only the first `bytes` of the table, except under `make soak`.
    pub fn with_short_table(self, bytes: usize) -> Self {
        Self { table_bytes: crate::short_or_long(Some(bytes), None), ..self }
    }

    /// Takes the ELF files from `folder`.
    pub fn with_programs(self, folder: &Path) -> Self {
        Self { programs: Some(folder.into()), ..self }
    }

    pub fn with_profile(self, profile: &str) -> Self {
        Self { profile: Some(profile.into()), ..self }
    }

    /// Leaves out the vault, which the research profile would add.
    pub fn without_vault(self) -> Self {
        self.replace(r#"<hydra:vault profile="research"/>"#, "")
    }

    /// Puts the table in 2 MiB pages.
    pub fn with_large_pages(self) -> Self {
        self.replace(r#"name="tables" page_size="0x1000""#, r#"name="tables""#)
    }

    /// Moves the workload to a core of its own, where it needs no budget.
    pub fn on_two_cores(self) -> Self {
        let moved = self.replace(r#"budget="400" period="1000""#, r#"cpu="1""#);
        Self { config: "smp-release", ..moved }
    }

    /// Offers these recovery services under any profile, with `more` attributes for them.
    pub fn offering(self, services: &str, more: &str) -> Self {
        let offers = format!(r#"offers="{services}" {more}"#);
        self.replace(r#"offers="reset heal" profile="research""#, &offers)
    }

    /// Replaces the workload by a program of `tests/hostile`.
    pub fn running(self, program: &str) -> Self {
        self.replace("workload.elf", &format!("{program}.elf"))
    }

    /// Gives the workload a page that is neither attested nor reset.
    pub fn with_scratch(self) -> Self {
        let map = r#"<map mr="scratch" vaddr="0x3000_0000" hydra:as="scratch"/>"#;
        self.in_system(r#"<memory_region name="scratch" size="0x1000"/>"#).in_workload(map)
    }

    /// Adds elements at the end of the system.
    pub fn in_system(self, xml: &str) -> Self {
        self.replace("</system>", &format!("{xml}</system>"))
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

    /// Returns the number of the first line that contains `text`.
    pub fn line_of(&self, text: &str) -> usize {
        self.xml.lines().position(|line| line.contains(text)).expect(text) + 1
    }

    /// Builds the release.
    pub fn build(&self) -> Result<Release> {
        let folder = tempfile::tempdir()?;
        let system = folder.path().join("variant.xml");
        let programs = self.programs.clone().unwrap_or_else(|| programs(self.board, self.config));
        let mut xml = self.xml.clone();
        if let Some(bytes) = self.table_bytes {
            let table = fs::read(programs.join("tables.bin"))?;
            fs::write(folder.path().join(SHORT_TABLE), &table[..bytes])?;
            xml = xml.replace("tables.bin", SHORT_TABLE);
        }
        fs::write(&system, xml)?;
        Release::build(&Inputs {
            system,
            board: in_checkout("board").join(self.board),
            sdk: sdk()?,
            config: self.config.into(),
            search_path: vec![programs],
            profile: self.profile.clone(),
            ..Inputs::default()
        })
    }
}

/// Returns the folder of the Microkit SDK.
pub fn sdk() -> Result<PathBuf> {
    Ok(in_checkout(std::env::var_os("MICROKIT_SDK").context("run this through make")?))
}

/// Returns the path of the SDK's kernel for the `virt` board.
pub fn kernel_elf() -> Result<PathBuf> {
    Ok(sdk()?.join("board").join(MACHINE.board).join("release/elf/sel4.elf"))
}

/// Returns the folder in which `make test` leaves the ELF files for a board and a configuration.
pub fn programs(board: &str, config: &str) -> PathBuf {
    in_checkout("build/test").join(board).join(config)
}

/// Returns the identity of a device that uses DHCP.
pub fn identity() -> Identity {
    Identity {
        address: "127.0.0.1".parse().ok(),
        ..Identity::new("test".parse().expect("it is an id"))
    }
}

/// Writes the files of a new device, with a key of its own, to a temporary folder.
pub fn provision(release: &Release) -> TempDir {
    let folder = tempfile::tempdir().expect("there is room for a folder");
    release.write_device(&identity(), folder.path()).expect("there is room for a device");
    folder
}
