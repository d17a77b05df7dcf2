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

/// The inputs of a release.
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
    /// A folder to search for ELF and prefill files, after the description's folder and before the
    /// working folder
    #[arg(long, value_name = "FOLDER")]
    pub search_path: Vec<PathBuf>,
    /// `research` or `production` [default: the board's]
    #[arg(long)]
    pub profile: Option<String>,
    /// The text that the console prints once the device is ready
    #[arg(long, default_value = "", value_name = "TEXT")]
    pub hint: String,
    /// The recovery services to offer: any of reset, heal, update and watchdog, with commas, or
    /// `none` [default: the description's]
    #[arg(long, value_name = "SERVICES", value_parser = crate::description::parse_services)]
    pub recovery: Option<Services>,
    /// Whether the image has a vault, and so offers evidence [default: as the description says]
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub vault: Option<bool>,
}

/// An image and its reference. A release holds no key, so a whole fleet can share it.
pub struct Release {
    pub(crate) image: Vec<u8>,
    pub(crate) board: Board,
    pub(crate) layout: Layout,
    pub(crate) claims: Claims,
    reference: Reference,
    audit: Audit,
    ram: Vec<RamUse>,
    shared_pages: Vec<String>,
    unchecked: Vec<String>,
}

impl Release {
    /// Runs the Microkit tool, adds what a system description cannot say, and audits the result.
    pub fn build(inputs: &Inputs) -> Result<Self> {
        let path = &inputs.system;
        let mut text =
            hydra_files::read_text(path, "name a description like system.xml")?.to_string();
        if let Some(services) = inputs.recovery {
            text = System::rewrite(&text, path, |system| system.offering(services))?;
        }
        if let Some(is_wanted) = inputs.vault {
            text = System::rewrite(&text, path, |system| system.with_vault(is_wanted))?;
        }
        Self::from_text(&text, inputs)
    }

    /// Builds a release from `text`, in place of the description that `inputs` names.
    pub(crate) fn from_text(text: &str, inputs: &Inputs) -> Result<Self> {
        let release = Self::assemble(text, inputs, |_| ())?;
        let violations: String =
            release.audit.violations.iter().map(|v| format!("\n  {v}")).collect();
        let problem = "the image fails its audit (see docs/reference/audit.md)";
        ensure!(violations.is_empty(), "{problem}:{violations}");
        Ok(release)
    }

    /// Builds a release even if it fails its audit. The audit's tests use `tamper` to make an edit
    /// go wrong.
    pub(crate) fn assemble(
        text: &str,
        inputs: &Inputs,
        tamper: impl FnOnce(&mut Editor),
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
            // With updates the disk is a card with slots. QEMU's usual place for the counter,
            // sector 0, then holds the partition table.
            disk.counter_sector = Some(hydra_recovery::card::COUNTER as u32);
        }
        let fills = Fills::find(&system)?;

        let mut plan = Plan::new(&system, &search_path, board.architecture)?;
        let sdk = Sdk::open(&inputs.sdk, &board.microkit_board, &inputs.config)?;
        plan.add_regions(&system, sdk.monitor()?, &search_path, services, &board)?;

        let kernel = sdk.kernel()?;
        check_cores(&single, kernel.cores)?;
        let stock = expand::expand(&system, &plan, &board, &profile, scratch)?;
        let output = sdk.run(&stock, &inputs.system, &search_path, scratch);
        let output = output.map_err(|error| system.blame_size(error))?;

        let image = Image::open(&output.image, &output.report, board.architecture)?;
        let mut editor = Editor { image, system, plan };
        editor.check_libraries()?;
        let supervision = editor.apply_plan(&board, kernel.prints)?;
        fills.write(&mut editor.image, Fill::Supervision, &supervision)?;
        fills.write(&mut editor.image, Fill::Hardware, &board.hardware())?;
        fills.write(&mut editor.image, Fill::BoardUart, &board.polled_uart())?;
        fills.write(&mut editor.image, Fill::BoardWatchdog, &board.writes_for("watchdog"))?;
        fills.write(&mut editor.image, Fill::BoardReset, &board.writes_for("reset"))?;
        // The release's id covers the image as it is now. Write the profile first so that the id
        // covers it too. The rest of this page, which includes the id, is written below.
        fills.write(&mut editor.image, Fill::Targets, &profile)?;

        tamper(&mut editor);
        editor.image.commit().map_err(|error| editor.system.blame_size(error))?;

        let reference = editor.reference(&profile, &board)?;
        let claims = editor.claims(sdk.ram()?)?;
        let layout = editor.layout(&reference)?;
        let holes = List::new(&reference.holes()).context(TOO_MANY_PARTS)?;
        let release = reference.release();
        let stack_bottom = editor.stack(editor.plan.attest)?.start.into();
        let regions = supervision.locks.regions;
        let unlocked = reference.unlocked().0.into();
        let inspected = editor.inspected_regions().into();
        let manifest =
            Targets { release, profile, regions, holes, unlocked, stack_bottom, inspected };
        let recovery = editor.prepare_recovery(&reference)?;
        let vault = editor.prepare_vault(&reference)?;
        let shared_pages = editor.regions_with_shared_pages();
        let unchecked = editor.live_state_left_out();
        let cleared = match editor.plan.recovery.as_ref().is_some_and(RecoveryPlan::reboots) {
            true => ram::kept_through_reset(&editor.system, &board, &sdk.ram()?)?,
            false => Vec::new(),
        };
        let mut image = editor.image;
        if let Some((settings, per_device)) = &vault {
            fills.write(&mut image, Fill::Vault, settings)?;
            fills.write(&mut image, Fill::PerDeviceBytes, per_device)?;
            fills.write_booted_bytes(&mut image, &reference)?;
        }
        if let Some(settings) = &recovery {
            fills.write(&mut image, Fill::Recovery, settings)?;
        }
        fills.write(&mut image, Fill::Targets, &manifest)?;
        fills.write(&mut image, Fill::Labels, &labels(&reference, &inputs.hint)?)?;
        fills.write_mac_prefixes(&mut image)?;
        let finished = fills.finish(&image, &board.boot, &reference, cleared)?;
        let per_device = reference.placed_file().map_or(0, |(_, size)| size as u64);
        let per_device = per_device.max(reference.offers().data_room.into());
        let ram = ram::uses(&image, finished.len() as u64, per_device, &board, &sdk.ram()?);
        ram::check(&ram, &board)?;
        let audit = Audit::new(finished.clone(), &claims, &board)?;
        Ok(Self {
            image: finished,
            board,
            layout,
            claims,
            reference,
            audit,
            ram,
            shared_pages,
            unchecked,
        })
    }

    /// Returns an upper bound on the RAM that booting and running the image can write.
    pub fn ram(&self) -> &[RamUse] {
        &self.ram
    }

    /// Returns the regions, as `pd/name`, in which tracked symbols share a page with variables.
    pub fn shared_pages(&self) -> &[String] {
        &self.shared_pages
    }

    /// Returns a sentence for each part of the domains' live state that is not checked.
    pub fn unchecked(&self) -> &[String] {
        &self.unchecked
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    pub fn reference(&self) -> &Reference {
        &self.reference
    }
}

impl Editor<'_> {
    /// Makes the edits to mappings and capabilities, and returns the fault handler's settings.
    /// `prints` says whether the kernel has a console.
    fn apply_plan(&mut self, board: &Board, prints: bool) -> Result<Supervision> {
        self.narrow_program_rights()?;
        self.open_program_windows()?;
        self.open_recovery_windows()?;
        self.share_device_pages(board)?;
        self.take_back_rights()?;
        self.prepare_replicas(prints)?;
        let children = self.prepare_restarts()?;
        let fault_routes = self.redirect_faults()?;
        Ok(Supervision {
            children,
            locks: self.prepare_locks(fault_routes).map_err(|e| self.system.blame_size(e))?,
            kept: self.kept_in_restarts()?,
            shared_pages: self.prepare_stores()?,
            replicated: self.replicated_ids(),
            health_words: self.open_health_windows()?,
            inspected: self.prepare_inspector()?,
        })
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
