//! Reads the Microkit SDK's files, and runs its tool.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use object::Object;

use crate::arch::Architecture;
use crate::elf::Program;

/// The one version whose private image format [`crate::capdl`] knows.
const VERSION: &str = "2.3.0";

pub struct Sdk<'a> {
    folder: &'a Path,
    board: &'a str,
    config: &'a str,
}

#[derive(Clone, Copy)]
pub struct Kernel {
    /// Whether the kernel can print to a console.
    pub prints: bool,
    pub cores: u64,
}

/// The files that the tool wrote.
pub struct Output {
    pub image: PathBuf,
    pub report: PathBuf,
}

impl<'a> Sdk<'a> {
    pub fn open(folder: &'a Path, board: &'a str, config: &'a str) -> Result<Self> {
        let name = folder.display();
        let version = fs::read_to_string(folder.join("VERSION"))
            .with_context(|| format!("{name} is not a Microkit SDK"))?;
        let version = version.trim();
        ensure!(version == VERSION, "{name} is Microkit {version}, and only {VERSION} will do");
        ensure!(
            folder.join("board").join(board).join(config).is_dir(),
            "{name} has no configuration {config:?} for the board {board:?}"
        );
        Ok(Self { folder, board, config })
    }

    /// Loads the program of Microkit's monitor.
    pub fn monitor(&self) -> Result<Program> {
        Program::load(&self.file("elf/monitor.elf"))
    }

    /// Returns the board's architecture, and the address at which its loader is linked to run.
    pub fn loader(&self) -> Result<(Architecture, u64)> {
        let unsupported = || format!("{} is no board of AArch64 or RISC-V", self.board);
        let bytes = fs::read(self.file("elf/loader.elf")).with_context(unsupported)?;
        let elf = object::File::parse(&*bytes)?;
        Ok((Architecture::of_elf(elf.architecture()).with_context(unsupported)?, elf.entry()))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join("board").join(self.board).join(self.config).join(name)
    }

    /// Reads how the SDK's kernel was configured.
    pub fn kernel(&self) -> Result<Kernel> {
        let path = self.file("include/kernel/gen_config.json");
        let text = hydra_files::read_text(&path, "unpack the SDK again")?;
        let config: serde_json::Value = serde_json::from_str(&text)?;
        let cores = config["MAX_NUM_NODES"].as_str().and_then(|count| count.parse().ok());
        Ok(Kernel { prints: config["PRINTING"] == true, cores: cores.unwrap_or(1) })
    }

    /// Returns the board's RAM, as the kernel knows it.
    pub fn ram(&self) -> Result<Vec<Range<u64>>> {
        #[derive(serde::Deserialize)]
        struct Platform {
            memory: Vec<Range<u64>>,
        }
        let path = self.file("platform_gen.json");
        let platform =
            serde_json::from_str(&hydra_files::read_text(&path, "unpack the SDK again")?);
        let Platform { memory } =
            platform.with_context(|| format!("{} is damaged", path.display()))?;
        Ok(memory)
    }

    /// Runs the tool in `scratch` on `description`. Its errors will name the file `shown_as`.
    pub fn run(
        &self,
        description: &str,
        shown_as: &Path,
        search_path: &[PathBuf],
        scratch: &Path,
    ) -> Result<Output> {
        let system = scratch.join("expanded.system");
        fs::write(&system, description).with_context(|| format!("writing {}", system.display()))?;
        let output =
            Output { image: scratch.join("loader.img"), report: scratch.join("report.txt") };
        let tool = std::path::absolute(self.folder.join("bin/microkit"))?;
        // The tool searches its working folder too, and writes its report there.
        let result = Command::new(&tool)
            .current_dir(scratch)
            .env("MICROKIT_SDK", std::path::absolute(self.folder)?)
            .arg(&system)
            .args(["--board", self.board, "--config", self.config])
            .args(["--image-type", "binary", "--output"])
            .arg(&output.image)
            .arg("--search-path")
            .args(search_path)
            .output()
            .with_context(|| format!("cannot run {}", tool.display()))?;
        if !result.status.success() {
            let message = String::from_utf8_lossy(&result.stderr)
                .replace(&*system.to_string_lossy(), &shown_as.to_string_lossy());
            bail!("the Microkit tool refused the system: {}", message.trim());
        }
        Ok(output)
    }
}
