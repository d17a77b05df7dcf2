//! Builds a release: an image without a key, and its reference.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hydra_files::Reference;
use hydra_identity::Record;
use hydra_manifest::{Labels, List, Profile, Supervision, Targets};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::board::{Board, Boot};
use crate::capdl::{self, Image, Move};
use crate::editor::Editor;
use crate::plan::Plan;
use crate::sdk::Sdk;
use crate::system::{Fill, System};
use crate::{Layout, expand};

/// What a release is built from.
#[derive(clap::Args)]
pub struct Inputs {
    /// The system description
    #[arg(long, value_name = "FILE")]
    pub system: PathBuf,
    /// The board's folder
    #[arg(long, value_name = "FOLDER")]
    pub board: PathBuf,
    /// The Microkit 2.3.0 SDK
    #[arg(long, env = "MICROKIT_SDK", value_name = "FOLDER")]
    pub sdk: PathBuf,
    /// The SDK's configuration
    #[arg(long, default_value = "release")]
    pub config: String,
    /// Where to look for ELF and prefill files, after the system description's folder
    #[arg(long, value_name = "FOLDER")]
    pub search_path: Vec<PathBuf>,
    /// `research` or `production` [default: the board's]
    #[arg(long)]
    pub profile: Option<String>,
    /// What the console prints once the device is ready
    #[arg(long, default_value = "", value_name = "TEXT")]
    pub hint: String,
}

/// One image for a whole fleet. It holds no key.
pub struct Release {
    pub(crate) image: Vec<u8>,
    pub(crate) board: Board,
    pub(crate) layout: Layout,
    reference: Reference,
}

/// The domain and address of each `hydra:fill` region.
struct Fills(Vec<(String, u64)>);

impl Fills {
    fn write(
        &self,
        image: &mut Image,
        fill: Fill,
        value: &(impl IntoBytes + Immutable),
    ) -> Result<()> {
        let (domain, address) = &self.0[fill as usize];
        image.write(domain, *address, value.as_bytes())
    }

    /// The finished image, whose loader moves each record of the identity to its readers' page.
    fn take_identity(
        &self,
        image: &Image,
        Boot { image: address, identity, .. }: &Boot,
    ) -> Result<Vec<u8>> {
        let size = size_of::<Record>();
        let used = capdl::footprint(image.bytes(), *address).context("the image has no table")?;
        let clash = used
            .iter()
            .find(|used| used.start < identity + 2 * size as u64 && *identity < used.end);
        if let Some(used) = clash {
            bail!(
                "board.toml: boot.identity lies in {:#x}..{:#x}, which the image uses; move it",
                used.start,
                used.end
            );
        }
        let mut moves = Vec::new();
        for (from, fill) in (*identity..).step_by(size).zip([Fill::Secret, Fill::Network]) {
            let (domain, page) = &self.0[fill as usize];
            let to = image.physical(domain, *page)?.context("a filled page is not in the image")?;
            moves.push(Move { from, to, size });
        }
        capdl::with_moves(image.bytes(), *address, &moves).context("the image has no table")
    }
}

impl Release {
    /// Runs the Microkit tool, and adds what a system description cannot say.
    pub fn build(inputs: &Inputs) -> Result<Self> {
        let board = Board::load(&inputs.board)?;
        let profile = inputs.profile.as_ref().unwrap_or(&board.profile);
        let profile = Profile::named(profile).with_context(|| {
            format!("profile {profile:?} is unknown; use research or production")
        })?;
        let text = hydra_files::read_text(&inputs.system, "name a description like system.xml")?;
        let document = System::parse_xml(&text, &inputs.system)?;
        let system = System::new(&document, &inputs.system)?;
        let fills = Fill::ALL.into_iter().map(|(fill, ..)| {
            system.reader_of(fill).map(|(reader, at)| (system.domains[reader].name.to_owned(), at))
        });
        let fills = Fills(fills.collect::<Result<_>>()?);

        let beside = std::path::absolute(&inputs.system)?.with_file_name("");
        let folders = [&beside].into_iter().chain(&inputs.search_path);
        let search_path: Vec<_> = folders.map(std::path::absolute).collect::<Result<_, _>>()?;
        let plan = Plan::new(&system, &search_path)?;

        let sdk = Sdk::open(&inputs.sdk, &board.microkit_board, &inputs.config)?;
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        let scratch: &Path = scratch.path();
        let stock = expand::expand(&system, &plan, &board, &profile, scratch)?;
        let output = sdk.run(&stock, &inputs.system, &search_path, scratch)?;

        let mut editor = Editor { image: Image::open(&output.image, &output.json)?, system, plan };
        editor.open_code_windows()?;
        editor.take_back_rights()?;
        let children = editor.prepare_restarts()?;
        let locks = editor.prepare_locks()?;
        editor.image.commit()?;

        let reference = editor.reference()?;
        let layout = editor.layout(&reference)?;
        let targets = Targets { release: reference.release(), profile, regions: locks.regions };
        let mut image = editor.image;
        fills.write(&mut image, Fill::Targets, &targets)?;
        fills.write(&mut image, Fill::Supervision, &Supervision { children, locks })?;
        fills.write(&mut image, Fill::Hardware, &board.hardware())?;
        fills.write(&mut image, Fill::Labels, &labels(&reference, &inputs.hint)?)?;
        Ok(Self { image: fills.take_identity(&image, &board.boot)?, board, layout, reference })
    }

    /// What the attestable regions of this release hold.
    pub fn reference(&self) -> &Reference {
        &self.reference
    }
}

fn labels(reference: &Reference, hint: &str) -> Result<Labels> {
    let mut labels = Labels::new_zeroed();
    labels.hint = List::new(hint.as_bytes()).context("the hint is over 1,024 bytes")?;
    for (id, label) in (0..).zip(&mut labels.children) {
        let name = reference.supervised(id).unwrap_or_default();
        *label = List::new(name.as_bytes()).context("a domain's name is too long")?;
    }
    Ok(labels)
}
