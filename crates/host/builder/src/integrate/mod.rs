//! Adds HYDRA to a stock Microkit system. `docs/guides/integrate.md` is the guide.
//!
//! The user's description is rewritten into one like `system.xml`, which is then built as usual.

mod assemble;
mod config;
mod declarations;
mod devices;
mod dma;
mod draft;
mod init;
mod inputs;
mod job;
mod needs;
mod placement;
mod replicas;
mod schedule;
mod sddf;
mod targets;

pub use init::{Init, Starter};

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use hydra_files::typed::printable;

use crate::board::Board;
use crate::build::{self, Inputs, Release};
use crate::description::{NAMESPACE, System};
use config::AttestConfig;
use draft::Draft;
use inputs::{board_in_kit, read_description};
use job::Job;

/// What to integrate, and for which board.
#[derive(Args)]
pub struct Integration {
    /// Your system description
    #[arg(long, value_name = "FILE")]
    pub system: PathBuf,
    /// The file of declarations, which `init` starts
    #[arg(long, value_name = "FILE")]
    pub attest: PathBuf,
    /// The kit that `make dist` packs
    #[arg(long, env = "HYDRA_KIT", value_name = "FOLDER")]
    pub kit: PathBuf,
    /// A board in the kit
    #[arg(long, value_name = "NAME")]
    pub board: String,
    /// The Microkit 2.3.0 SDK
    #[arg(long, env = "MICROKIT_SDK", value_name = "FOLDER")]
    pub sdk: PathBuf,
    /// The SDK's configuration
    #[arg(long, default_value = "release")]
    pub config: String,
    /// Where to look for your ELF and prefill files, after the description's folder and before this one
    #[arg(long, value_name = "FOLDER")]
    pub search_path: Vec<PathBuf>,
    /// `research` or `production` [default: the board's]
    #[arg(long)]
    pub profile: Option<String>,
}

/// The result.
pub struct Integrated {
    /// The image and its reference.
    pub release: Release,
    /// The description that it was built from.
    pub description: String,
    /// Every change to the user's system, as a sentence.
    pub changes: Vec<String>,
}

impl Integration {
    /// Builds it. Errors name lines of the user's own files.
    pub fn run(&self) -> Result<Integrated> {
        let (board, domains) = self.open_kit()?;
        let text = read_description(&self.system)?;
        let document = System::parse_xml(&text, &self.system)?;
        let scratch = tempfile::tempdir()?;
        let system = System::new(&document, &self.system)?;
        let scratch = scratch.path();
        let search_path = [&self.search_path[..], &[domains]].concat();
        let config = AttestConfig::load(&self.attest)?;
        let mut job =
            Job::new(system, &build::search_path(&self.system, &search_path)?, config, board)?;

        let mut draft = Draft::new(job.system.root, &self.system, scratch);
        draft.set(job.system.root, "xmlns:hydra", NAMESPACE);
        // A name that is misspelt is reported as that, and not as missing.
        job.declare_for_audit(&mut draft)?;
        job.check_declarations()?;
        job.place_our_memory(&mut draft)?;
        let devices = job.share_devices(&mut draft)?;
        let schedule = job.schedule(&mut draft)?;
        let children = job.declare_targets(&mut draft, &schedule)?;
        job.declare_reporters(&mut draft)?;
        job.declare_clients(&mut draft)?;
        job.declare_replicas(&mut draft)?;
        let (description, changes) = job.assemble(draft, &devices, &schedule, &children)?;

        std::fs::write(scratch.join(Board::FILE), toml::to_string(&job.board)?)?;
        let inputs = Inputs {
            system: self.system.with_file_name("integrated.xml"),
            board: scratch.into(),
            sdk: self.sdk.clone(),
            config: self.config.clone(),
            search_path: [&search_path[..], &[scratch.into()]].concat(),
            profile: self.profile.clone(),
            ..Inputs::default()
        };
        let release = Release::from_text(&description.text, &inputs).map_err(|error| {
            anyhow!(description.trace_back(&format!("{error:#}"), &inputs.system))
        })?;
        let changes = changes.iter().map(|change| printable(change)).collect();
        Ok(Integrated { release, description: description.text, changes })
    }

    /// The board, and the folder of its domains.
    fn open_kit(&self) -> Result<(Board, PathBuf)> {
        let kit = self.kit.display();
        let Self { board, config, .. } = self;
        let domains = self.kit.join("domains").join(board).join(config);
        let loaded = board_in_kit(&self.kit, board)?;
        ensure!(
            domains.is_dir(),
            "{kit} lacks that board or configuration; add it with `make dist BOARD={board} CONFIG={config}`"
        );
        Ok((loaded, domains))
    }
}
