//! Adds HYDRA to a stock Microkit system. `docs/integrate.md` is the guide.
//!
//! The user's description is rewritten into one like `system.xml`, which is then built as usual.

mod declarations;
mod devices;
mod draft;
mod ours;
mod schedule;
mod targets;
mod wishes;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use crate::board::Board;
use crate::system::{Domain, NAMESPACE, System};
use crate::{Inputs, Release};
use draft::Draft;
use wishes::{Name, Wishes};

/// What to integrate, and for which board.
#[derive(Args)]
pub struct Integration {
    /// Your system description
    #[arg(long, value_name = "FILE")]
    pub system: PathBuf,
    /// The file that says what is attestable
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
    /// Where to look for your ELF and prefill files, after the description's folder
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

/// What the steps read.
struct Job<'a> {
    system: System<'a>,
    wishes: Wishes,
    board: Board,
    search_path: Vec<PathBuf>,
    scratch: &'a Path,
}

impl Integration {
    /// Builds it. Errors name lines of the user's own files.
    pub fn run(&self) -> Result<Integrated> {
        let (board, domains) = self.open_kit()?;
        let text = hydra_files::read_text(&self.system, "name your Microkit system description")?;
        let (document, scratch) = (System::parse_xml(&text, &self.system)?, tempfile::tempdir()?);
        let beside = std::path::absolute(&self.system)?.with_file_name("");
        let job = Job {
            system: System::new(&document, &self.system)?,
            wishes: Wishes::load(&self.attest)?,
            board: Board::load(&board)?,
            search_path: [&[beside], &self.search_path[..], &[domains, scratch.path().into()]]
                .concat(),
            scratch: scratch.path(),
        };
        job.check_names()?;

        let mut draft = Draft::new(job.system.root, &self.system);
        draft.set(job.system.root, "xmlns:hydra", NAMESPACE);
        let devices = job.share_devices(&mut draft)?;
        job.declare_for_audit(&mut draft)?;
        let lowest = job.schedule(&mut draft, &devices)?;
        let children = job.declare_targets(&mut draft)?;
        let (description, changes) = job.add_ours(draft, &devices, lowest, &children)?;

        let inputs = Inputs {
            system: self.system.with_file_name("integrated.xml"),
            board,
            sdk: self.sdk.clone(),
            config: self.config.clone(),
            search_path: job.search_path.clone(),
            profile: self.profile.clone(),
            hint: String::new(),
        };
        let release = Release::from_text(&description.text, &inputs).map_err(|error| {
            anyhow!(description.trace_back(&format!("{error:#}"), &inputs.system))
        })?;
        Ok(Integrated { release, description: description.text, changes })
    }

    /// The folders of the board and of its domains.
    fn open_kit(&self) -> Result<(PathBuf, PathBuf)> {
        let (kit, Self { board, config, .. }) = (self.kit.display(), self);
        let version = std::fs::read_to_string(self.kit.join("VERSION"))
            .with_context(|| format!("{kit} is not a kit; `make dist` packs one"))?;
        let ours = env!("CARGO_PKG_VERSION");
        ensure!(
            version.trim() == ours,
            "{kit} is of HYDRA {}, and this tool of {ours}; use one version",
            version.trim()
        );
        let domains = self.kit.join("domains").join(board).join(config);
        ensure!(
            domains.is_dir(),
            "{kit} lacks that board or configuration; add it with `make dist BOARD={board} CONFIG={config}`"
        );
        Ok((self.kit.join("board").join(board), domains))
    }
}

impl<'a> Job<'a> {
    fn domain(&self, name: &Name) -> Result<&Domain<'a>> {
        self.system.domains.iter().find(|domain| domain.name == name.get_ref()).ok_or_else(|| {
            let known: Vec<_> = self.system.domains.iter().map(|domain| domain.name).collect();
            self.wishes.error(
                name,
                format!("the system has no domain {name}; it has {}", known.join(", ")),
            )
        })
    }

    fn check_names(&self) -> Result<()> {
        for element in self.system.root.descendants() {
            let name = element.get("name").unwrap_or_default();
            let is_ours = name.starts_with("hydra-") || name.starts_with("hydra_");
            ensure!(
                !is_ours,
                element.error(format!(
                    "names that start with hydra- or hydra_ are HYDRA's; rename {name}"
                ))
            );
            ensure!(
                !element.is("domains"),
                element.error("a domain schedule could keep attest from running; remove it")
            );
            let is_integrated = element.node.lookup_prefix(NAMESPACE).is_some();
            ensure!(
                !is_integrated,
                element.error("this system has HYDRA in it already; use `hydra-image build`")
            );
        }
        Ok(())
    }
}
