//! Builds a release: an image without a key, and its reference.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hydra_files::Reference;
use hydra_manifest::{Profile, Supervision, Targets};
use zerocopy::{Immutable, IntoBytes};

use crate::board::Board;
use crate::capdl::Image;
use crate::editor::Editor;
use crate::plan::Plan;
use crate::sdk::Sdk;
use crate::system::{Fill, System};
use crate::{Layout, expand};

/// What a release is built from.
pub struct Inputs {
    /// The system description.
    pub system: PathBuf,
    /// The board's folder.
    pub board: PathBuf,
    /// The Microkit SDK.
    pub sdk: PathBuf,
    /// The SDK's configuration.
    pub config: String,
    /// Where to look for ELF and prefill files, after the description's own folder.
    pub search_path: Vec<PathBuf>,
    /// A profile other than the board's.
    pub profile: Option<String>,
}

/// An image that lacks only a device's identity.
pub struct Release {
    pub(crate) image: Image,
    pub(crate) fills: Fills,
    pub(crate) mac: [u8; 6],
    pub(crate) layout: Layout,
    reference: Reference,
}

/// The domain and address of each `hydra:fill` region.
pub(crate) struct Fills(Vec<(String, u64)>);

impl Fills {
    pub fn write(
        &self,
        image: &mut Image,
        fill: Fill,
        value: &(impl IntoBytes + Immutable),
    ) -> Result<()> {
        let (domain, address) = &self.0[fill as usize];
        image.write(domain, *address, value.as_bytes())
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
        Ok(Self { image, fills, mac: board.mac()?, layout, reference })
    }

    /// What the attestable regions of this release hold.
    pub fn reference(&self) -> &Reference {
        &self.reference
    }
}
