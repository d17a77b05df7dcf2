//! Adds HYDRA to a stock Microkit system. `docs/guides/integrate.md` is the guide.
//!
//! The user's description is rewritten into one like `system.xml`, which is then built as usual.

mod application;
mod assemble;
mod attestable;
mod config;
mod declarations;
mod devices;
mod dma;
mod draft;
mod init;
mod inputs;
mod live;
mod needs;
mod placement;
mod replicas;
mod schedule;
mod sddf;

pub use init::{Init, Starter};

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use hydra_files::typed::printable;

use crate::board::Board;
use crate::build::{self, Inputs, Release};
use crate::description::{NAMESPACE, System};
use application::Application;
use config::AttestConfig;
pub(crate) use config::quoted;
use draft::Draft;
use inputs::{board_in_kit, read_description};

#[derive(Args)]
pub struct Integration {
    /// Your system description
    #[arg(long, value_name = "FILE")]
    pub system: PathBuf,
    /// Your attest.toml. `init` writes a first one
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
    /// A folder to search for your ELF and prefill files, after the description's folder and before
    /// the working folder
    #[arg(long, value_name = "FOLDER")]
    pub search_path: Vec<PathBuf>,
    /// `research` or `production` [default: the board's]
    #[arg(long)]
    pub profile: Option<String>,
}

pub struct Integrated {
    pub release: Release,
    /// The description that the release was built from.
    pub description: String,
    /// Every change to the user's system, as a sentence.
    pub changes: Vec<String>,
}

impl Integration {
    /// Builds the release. Errors name lines of the user's own files.
    pub fn run(&self) -> Result<Integrated> {
        let (board, domains) = self.open_kit()?;
        let text = read_description(&self.system)?;
        let document = System::parse_xml(&text, &self.system)?;
        let scratch = tempfile::tempdir()?;
        let system = System::new(&document, &self.system)?;
        let scratch = scratch.path();
        let search_path = [&self.search_path[..], &[domains]].concat();
        let config = AttestConfig::load(&self.attest)?;
        let folders = build::search_path(&self.system, &search_path)?;
        let mut application = Application::new(system, &folders, config, board)?;

        let mut draft = Draft::new(application.system.root, &self.system, scratch);
        draft.set(application.system.root, "xmlns:hydra", NAMESPACE);
        // Resolve the declared names first, so that a misspelt one is not reported as missing.
        application.declare_for_audit(&mut draft)?;
        application.check_declarations()?;
        application.place_our_memory(&mut draft)?;
        let devices = application.share_devices(&mut draft)?;
        let schedule = application.schedule(&mut draft)?;
        let children = application.declare_attestable(&mut draft, &schedule)?;
        application.declare_reporters(&mut draft)?;
        application.declare_clients(&mut draft)?;
        application.declare_live_state(&mut draft)?;
        application.declare_replicas(&mut draft)?;
        let (description, changes) = application.assemble(draft, &devices, &schedule, &children)?;

        std::fs::write(scratch.join(Board::FILE), toml::to_string(&application.board)?)?;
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

    /// Returns the board, and the kit's folder of domains for it.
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
