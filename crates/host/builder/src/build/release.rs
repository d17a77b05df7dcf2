//! Builds a release: an image without a key, and its reference.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hydra_files::Reference;
use hydra_manifest::{LABEL_BYTES, Labels, List, Profile, Services, Supervision, Targets};
use hydra_protocol::Service;
use zerocopy::FromZeros;

use super::editor::{Editor, TOO_MANY_PARTS};
use super::expand;
use super::fills::Fills;
use super::layout::Layout;
use super::plan::Plan;
use super::programs::search_path;
use super::ram::{self, RamUse};
use super::recovery_plan::RecoveryPlan;
use super::replicas::{check_cores, with_copies};
use super::sdk::Sdk;
use crate::audit::{Audit, Claims};
use crate::board::Board;
use crate::capdl::Image;
use crate::description::{Fill, System};

/// What a release is built from.
#[derive(clap::Args, Default)]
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
    /// Where to look for ELF and prefill files, after the description's folder and before this one
    #[arg(long, value_name = "FOLDER")]
    pub search_path: Vec<PathBuf>,
    /// `research` or `production` [default: the board's]
    #[arg(long)]
    pub profile: Option<String>,
    /// What the console prints once the device is ready
    #[arg(long, default_value = "", value_name = "TEXT")]
    pub hint: String,
    /// Any of reset, heal, update and watchdog, with commas, or `none` [default: the description's]
    #[arg(long, value_name = "SERVICES", value_parser = crate::description::parse_services)]
    pub recovery: Option<Services>,
    /// Whether to have a vault, and so to offer evidence [default: as the description says]
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub vault: Option<bool>,
}

impl Inputs {
    fn read(&self) -> Result<String> {
        Ok(hydra_files::read_text(&self.system, "name a description like system.xml")?.to_string())
    }
}

/// One image for a whole fleet. It holds no key.
pub struct Release {
    pub(crate) image: Vec<u8>,
    pub(crate) board: Board,
    pub(crate) layout: Layout,
    pub(crate) claims: Claims,
    reference: Reference,
    audit: Audit,
    ram: Vec<RamUse>,
    shared_pages: Vec<String>,
}

impl Release {
    /// Runs the Microkit tool, adds what a system description cannot say, and audits the result.
    pub fn build(inputs: &Inputs) -> Result<Self> {
        let edit = |text: String, change: &dyn Fn(&System) -> Option<Result<String>>| {
            let document = System::parse_xml(&text, &inputs.system)?;
            change(&System::new(&document, &inputs.system)?).unwrap_or_else(|| Ok(text.clone()))
        };
        let text =
            edit(inputs.read()?.to_string(), &|system| Some(system.offering(inputs.recovery?)))?;
        Self::from_text(&edit(text, &|system| Some(system.with_vault(inputs.vault?)))?, inputs)
    }

    /// The same, with this text in place of the description's.
    pub(crate) fn from_text(text: &str, inputs: &Inputs) -> Result<Self> {
        let release = Self::assemble(text, inputs, |_| ())?;
        let violations: String =
            release.audit.violations.iter().map(|v| format!("\n  {v}")).collect();
        ensure!(
            violations.is_empty(),
            "the image fails its audit (see docs/reference/audit.md):{violations}"
        );
        Ok(release)
    }

    /// Whatever the audit finds. With `spoil`, its tests make an edit go wrong.
    pub(crate) fn assemble(
        text: &str,
        inputs: &Inputs,
        spoil: impl FnOnce(&mut Editor),
    ) -> Result<Self> {
        let mut board = Board::load(&inputs.board)?;
        let name = inputs.profile.as_ref().unwrap_or(&board.profile);
        let profile = Profile::named(name)
            .with_context(|| format!("profile {name:?} is unknown; use research or production"))?;
        let document = System::parse_xml(text, &inputs.system)?;
        let whole = System::new(&document, &inputs.system)?;
        let services = whole.services(name)?;
        let text = whole.only_for(services, whole.has_vault(name)?)?;
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        let scratch: &Path = scratch.path();
        let search_path = search_path(&inputs.system, &inputs.search_path)?;
        let document = System::parse_xml(&text, &inputs.system)?;
        let single = System::new(&document, &inputs.system)?;
        let text = with_copies(&single, &search_path, board.architecture, scratch)?;
        let document = System::parse_xml(&text, &inputs.system)?;
        let system = System::new(&document, &inputs.system)?;
        if let Some(disk) = board.devices.get_mut("disk").filter(|_| services.has(Service::Update))
        {
            // Its disk is a card with slots, and on QEMU's the usual place has the partition table.
            disk.counter_sector = Some(hydra_recovery::card::COUNTER as u32);
        }
        let fills = Fills::find(&system)?;

        let mut plan = Plan::new(&system, &search_path, board.architecture)?;
        let sdk = Sdk::open(&inputs.sdk, &board.microkit_board, &inputs.config)?;
        plan.add_targets(&system, sdk.monitor()?, &search_path, services, &board)?;

        let kernel = sdk.kernel()?;
        check_cores(&single, kernel.cores)?;
        let stock = expand::expand(&system, &plan, &board, &profile, scratch)?;
        let output = sdk.run(&stock, &inputs.system, &search_path, scratch);
        let output = output.map_err(|error| system.blame_size(error))?;

        let mut editor = Editor {
            image: Image::open(&output.image, &output.json, board.architecture)?,
            system,
            plan,
        };
        editor.narrow_program_rights()?;
        editor.open_program_windows()?;
        editor.open_recovery_windows()?;
        editor.share_device_pages(&board)?;
        editor.take_back_rights()?;
        editor.prepare_replicas(kernel.prints)?;
        let children = editor.prepare_restarts()?;
        let fault_routes = editor.redirect_faults()?;
        let locks = editor.prepare_locks(fault_routes).map_err(|e| editor.system.blame_size(e))?;
        let supervision = Supervision {
            children,
            locks,
            kept: editor.kept_in_restarts()?,
            shared_pages: editor.prepare_stores()?,
            replicated: editor.replicated_ids(),
            health_words: editor.open_health_windows()?,
        };
        fills.write(&mut editor.image, Fill::Supervision, &supervision)?;
        fills.write(&mut editor.image, Fill::Hardware, &board.hardware())?;
        // The release's name, which goes here in the end, covers the profile too.
        fills.write(&mut editor.image, Fill::Targets, &profile)?;

        spoil(&mut editor);
        editor.image.commit().map_err(|error| editor.system.blame_size(error))?;

        let reference = editor.reference(&profile, &board)?;
        let claims = editor.claims(sdk.ram()?)?;
        let layout = editor.layout(&reference)?;
        let holes = List::new(&reference.holes()).context(TOO_MANY_PARTS)?;
        let release = reference.release();
        let stack_bottom = editor.stack(editor.plan.attest)?.start.into();
        let regions = locks.regions;
        let unlocked = reference.unlocked().0.into();
        let targets = Targets { release, profile, regions, holes, unlocked, stack_bottom };
        let recovery = editor.prepare_recovery(&reference)?;
        let vault = editor.prepare_vault(&reference)?;
        let shared_pages = editor.regions_with_shared_pages();
        let cleared = match editor.plan.recovery.as_ref().is_some_and(RecoveryPlan::reboots) {
            true => ram::kept_through_reset(&editor.system, &board, &sdk.ram()?)?,
            false => Vec::new(),
        };
        let mut image = editor.image;
        if let Some((settings, own_bytes)) = &vault {
            fills.write(&mut image, Fill::Vault, settings)?;
            fills.write(&mut image, Fill::OwnBytes, own_bytes)?;
            fills.write_booted_bytes(&mut image, &reference)?;
        }
        recovery
            .iter()
            .try_for_each(|settings| fills.write(&mut image, Fill::Recovery, settings))?;
        fills.write(&mut image, Fill::Targets, &targets)?;
        fills.write(&mut image, Fill::Labels, &labels(&reference, &inputs.hint)?)?;
        let finished = fills.finish(&image, &board.boot, &reference, cleared)?;
        let own_bytes = reference.placed_file().map_or(0, |(_, size)| size as u64);
        let ram = ram::uses(&image, finished.len() as u64, own_bytes, &board, &sdk.ram()?);
        ram::check(&ram, &board)?;
        let audit = Audit::new(finished.clone(), &claims, &board)?;
        Ok(Self { image: finished, board, layout, claims, reference, audit, ram, shared_pages })
    }

    /// All the RAM that booting and running it can write, and some to spare.
    pub fn ram(&self) -> &[RamUse] {
        &self.ram
    }

    /// The regions, as `pd/name`, in which tracked symbols share a page with variables.
    pub fn shared_pages(&self) -> &[String] {
        &self.shared_pages
    }

    /// Who can touch what in it.
    pub fn audit(&self) -> &Audit {
        &self.audit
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
        let shown = &name[..name.floor_char_boundary(LABEL_BYTES)];
        *label = List::new(shown.as_bytes()).expect("it was cut to fit");
    }
    Ok(labels)
}
