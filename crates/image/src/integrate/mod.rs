//! Adds HYDRA to a stock Microkit system. `docs/integrate.md` is the guide.
//!
//! The user's description is rewritten into one like `system.xml`, which is then built as usual.

mod config;
mod declarations;
mod devices;
mod dma;
mod draft;
mod init;
mod needs;
mod ours;
mod placement;
mod schedule;
mod sddf;
mod targets;

pub use init::{Init, Starter};

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use hydra_files::typed::printable;

use crate::board::Board;
use crate::system::{Element, NAMESPACE, System};
use crate::{Inputs, Program, Release, plan, release};
use config::{AttestConfig, Name};
use draft::Draft;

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

/// What the steps read. Domains are named by their index in [`System::domains`].
struct Job<'a> {
    system: System<'a>,
    programs: Vec<Program>,
    config: AttestConfig,
    board: Board,
}

impl Integration {
    /// Builds it. Errors name lines of the user's own files.
    pub fn run(&self) -> Result<Integrated> {
        let (board, domains) = self.open_kit()?;
        let text = read_description(&self.system)?;
        let (document, scratch) = (System::parse_xml(&text, &self.system)?, tempfile::tempdir()?);
        let (system, scratch) = (System::new(&document, &self.system)?, scratch.path());
        let search_path = [&self.search_path[..], &[domains]].concat();
        let config = AttestConfig::load(&self.attest)?;
        let mut job =
            Job::new(system, &release::search_path(&self.system, &search_path)?, config, board)?;

        let mut draft = Draft::new(job.system.root, &self.system, scratch);
        draft.set(job.system.root, "xmlns:hydra", NAMESPACE);
        // A name that is misspelt is reported as that, and not as missing.
        job.declare_for_audit(&mut draft)?;
        job.check_declarations()?;
        job.place_our_memory(&mut draft)?;
        let devices = job.share_devices(&mut draft)?;
        let schedule = job.schedule(&mut draft)?;
        let children = job.declare_targets(&mut draft, &schedule)?;
        let (description, changes) = job.add_ours(draft, &devices, &schedule, &children)?;

        std::fs::write(scratch.join(Board::FILE), toml::to_string(&job.board)?)?;
        let inputs = Inputs {
            system: self.system.with_file_name("integrated.xml"),
            board: scratch.into(),
            sdk: self.sdk.clone(),
            config: self.config.clone(),
            search_path: [&search_path[..], &[scratch.into()]].concat(),
            profile: self.profile.clone(),
            hint: String::new(),
        };
        let release = Release::from_text(&description.text, &inputs).map_err(|error| {
            anyhow!(description.trace_back(&format!("{error:#}"), &inputs.system))
        })?;
        let changes = changes.iter().map(|change| printable(change)).collect();
        Ok(Integrated { release, description: description.text, changes })
    }

    /// The board, and the folder of its domains.
    fn open_kit(&self) -> Result<(Board, PathBuf)> {
        let (kit, Self { board, config, .. }) = (self.kit.display(), self);
        let domains = self.kit.join("domains").join(board).join(config);
        let loaded = board_in_kit(&self.kit, board)?;
        ensure!(
            domains.is_dir(),
            "{kit} lacks that board or configuration; add it with `make dist BOARD={board} CONFIG={config}`"
        );
        Ok((loaded, domains))
    }
}

fn board_in_kit(kit: &Path, board: &str) -> Result<Board> {
    let (name, folder) = (kit.display(), kit.join("board").join(board));
    let version = std::fs::read_to_string(kit.join("VERSION"))
        .with_context(|| format!("{name} is not a kit; `make dist` packs one"))?;
    let (version, ours) = (version.trim(), env!("CARGO_PKG_VERSION"));
    ensure!(
        version == ours,
        "{name} is of HYDRA {version}, and this tool of {ours}; use one version"
    );
    ensure!(folder.is_dir(), "{name} has no board {board}; its `board` folder lists them");
    Board::load(&folder)
}

fn read_description(path: &Path) -> Result<String> {
    Ok(hydra_files::read_text(path, "name your Microkit system description")?.to_string())
}

impl<'a> Job<'a> {
    fn new(
        system: System<'a>,
        search_path: &[PathBuf],
        config: AttestConfig,
        board: Board,
    ) -> Result<Self> {
        for element in system.root.descendants() {
            ensure!(
                element.node.lookup_prefix(NAMESPACE).is_none(),
                element.error("this system has HYDRA in it already; use `hydra-image build`")
            );
            let name = element.get("name").unwrap_or_default();
            ensure!(
                !ours::uses_name(element, name),
                element.error(format!("HYDRA adds something of the same name; rename {name}"))
            );
        }
        Ok(Self { programs: plan::programs(&system, search_path)?, system, config, board })
    }

    fn domain(&self, name: &Name) -> Result<usize> {
        let names = || self.system.domains.iter().map(|domain| domain.name);
        let found = names().position(|known| known == name.get_ref());
        found.or_else(|| names().position(|known| config::means(name, known))).ok_or_else(|| {
            let problem = match self.system.threads().any(|guest| config::means(name, name_of(guest))) {
                true => format!("{name} is a guest, and only a domain will do here; name its VMM, or take it out"),
                false => format!("the system has no domain {name}; it has {}", Vec::from_iter(names()).join(", ")),
            };
            self.config.error(name, problem)
        })
    }
}

fn name_of<'a>(element: Element<'a>) -> &'a str {
    element.get("name").unwrap_or_default()
}
