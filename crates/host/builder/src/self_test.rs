//! Builds the self-test image: one domain that holds all of a board's devices, and no key.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use hydra_files::Visibility;
use hydra_protocol::PAGE;
use hydra_self_test::{Part, Settings};
use zerocopy::IntoBytes;

use crate::board::Board;
use crate::build::Sdk;
use crate::capdl::{self, Image, Move};
use crate::deploy::{Scripts, empty_tree, make_folder};
use crate::elf::Program;

const DOMAIN: &str = "self-test";

/// The address of the domain's first mapping, and the room for each.
const FIRST_MAPPING: u64 = 0x1000_0000;
const STRIDE: u64 = 0x100_0000;

#[derive(Args)]
pub struct SelfTest {
    /// The board's folder
    #[arg(long, value_name = "FOLDER")]
    pub board: PathBuf,
    /// The self-test's program, built for the board
    #[arg(long, value_name = "FILE")]
    pub program: PathBuf,
    /// The Microkit 2.3.0 SDK
    #[arg(long, env = "MICROKIT_SDK", value_name = "FOLDER")]
    pub sdk: PathBuf,
    /// The SDK's configuration
    #[arg(long, default_value = "release")]
    pub config: String,
    /// The parts to leave out, with commas
    #[arg(long, value_name = "PARTS", value_delimiter = ',', value_parser = PossibleValuesParser::new(Part::ALL.map(|(_, name)| name)))]
    pub skip: Vec<String>,
    /// The folder to write loader.img and boot.cmd to
    #[arg(long, value_name = "FOLDER")]
    pub out: PathBuf,
}

/// The domain's system description, as it is being written.
struct Description<'a> {
    program: &'a Program,
    regions: String,
    inside: String,
    next_address: u64,
}

impl Description<'_> {
    /// Adds a memory region and maps it, if the program has a use for it. Returns its address.
    fn add(&mut self, name: &str, region: &str, map: &str) -> Result<Option<u64>> {
        if self.program.symbol(&format!("{name}_vaddr")).is_err() {
            return Ok(None);
        }
        writeln!(self.regions, r#"<memory_region name="{name}" page_size="{PAGE}" {region}/>"#)?;
        self.map(name, name, map).map(Some)
    }

    fn map(&mut self, name: &str, region: &str, attributes: &str) -> Result<u64> {
        let vaddr = self.next_address;
        self.next_address += STRIDE;
        let symbols = format!(r#"setvar_vaddr="{name}_vaddr" setvar_size="{name}_size""#);
        writeln!(self.inside, r#"<map mr="{region}" vaddr="{vaddr}" {symbols} {attributes}/>"#)?;
        Ok(vaddr)
    }

    fn add_constant(&mut self, name: &str, bytes: &[u8], scratch: &Path) -> Result<Option<u64>> {
        fs::write(scratch.join(name), bytes)?;
        self.add(name, &format!(r#"prefill_path="{name}""#), r#"perms="r""#)
    }
}

impl SelfTest {
    pub fn run(&self) -> Result<()> {
        let board = Board::load(&self.board)?;
        ensure!(board.devices.contains_key("uart"), "board.toml has no uart to print on; add one");
        let sdk = Sdk::open(&self.sdk, &board.microkit_board, &self.config)?;
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        let scratch = scratch.path();
        let (system, at_boot) = self.describe(&board, scratch)?;
        let output = sdk.run(&system, "the self-test".as_ref(), &[scratch.into()], scratch)?;
        let image = Image::open(&output.image, &output.report, board.architecture)?;

        // seL4 may clear the identity's page, so the loader first copies it, with the seed and the
        // last boot's note.
        let to = image.physical(DOMAIN, at_boot)?.context("a filled page is not in the image")?;
        let copy = Move { from: board.boot.identity, to, size: PAGE, wipes: true };
        let image = capdl::with_moves(image.bytes(), board.boot.image, &[copy]);
        let image = image.context("the image has no table")?;
        let scripts = Scripts::without_identity(&board);
        make_folder(&self.out)?;
        for (name, bytes) in [
            ("boot.cmd", &scripts.plain(image.len() as u64).into()),
            ("u-boot.config", &scripts.configuration(false).into()),
            ("empty.dtb", &empty_tree()?),
            ("loader.img", &image),
        ] {
            hydra_files::replace(&self.out.join(name), bytes, Visibility::Public)?;
        }
        Ok(())
    }

    fn settings(&self, board: &Board) -> Settings {
        let has = |names: &[&str]| names.iter().any(|name| board.devices.contains_key(*name));
        let is_tried = |(part, name): (Part, &str)| {
            let is_there = match part {
                Part::Console | Part::Caches => true,
                Part::Timer => has(&["timer"]),
                Part::Entropy => has(&["rng"]) || board.boot.seed,
                Part::Card => has(&["disk", "card"]),
                Part::Link => has(&["nic"]),
                Part::Watchdog => has(&["watchdog", "deadline_watchdog"]),
                Part::Reset => has(&["reset"]) || board.architecture.firmware_kind().is_some(),
            };
            u8::from(is_there && !self.skip.iter().any(|skipped| skipped == name))
        };
        let seed = board.boot.seed_address().unwrap_or(board.boot.identity);
        let seed_offset = ((seed - board.boot.identity) as u32).into();
        Settings { hardware: board.hardware(), parts: Part::ALL.map(is_tried), seed_offset }
    }

    /// Returns the system description, and the address of the page that the loader is to fill.
    fn describe(&self, board: &Board, scratch: &Path) -> Result<(String, u64)> {
        let program = Program::load(&self.program)?;
        fs::write(scratch.join("program.elf"), &program.file)?;
        let mut system = Description {
            program: &program,
            regions: String::new(),
            inside: String::new(),
            next_address: FIRST_MAPPING,
        };
        for (name, device) in &board.devices {
            let Some(place) = device.place() else { continue };
            let region =
                format!(r#"size="{}" phys_addr="{}""#, place.end - place.start, place.start);
            let cached = device.memory.is_some() && !device.uncached;
            system.add(name, &region, &format!(r#"cached="{cached}""#))?;
        }
        if let Some(timer) = board.devices.get("timer") {
            let trigger = if timer.edge { "edge" } else { "level" };
            for (id, irq) in timer.irqs.iter().enumerate() {
                writeln!(system.inside, r#"<irq irq="{irq}" id="{id}" trigger="{trigger}"/>"#)?;
            }
        }
        let settings = self.settings(board);
        system.add_constant("settings", settings.as_bytes(), scratch)?;
        system.add_constant("board_uart", board.polled_uart().as_bytes(), scratch)?;
        system.add_constant("board_watchdog", board.writes_for("watchdog").as_bytes(), scratch)?;
        system.add_constant("board_reset", board.writes_for("reset").as_bytes(), scratch)?;
        let at_boot = system.add_constant("at_boot", &[1; PAGE], scratch)?;
        let at_boot =
            at_boot.with_context(|| format!("{} is no self-test", self.program.display()))?;
        let identity = format!(r#"size="{PAGE}" phys_addr="{}""#, board.boot.identity);
        system.add("next_boot", &identity, r#"cached="false""#)?;
        system.add("cached", &format!(r#"size="{PAGE}""#), "")?;
        system.map("uncached", "cached", r#"cached="false""#)?;
        system.map("code", "cached", r#"perms="rwx""#)?;

        let calls_firmware = settings.parts[Part::Reset as usize] != 0
            && board.architecture.firmware_kind().is_some();
        let smc = if calls_firmware { r#"smc="true""# } else { "" };
        let Description { regions, inside, .. } = system;
        let text = format!(
            r#"<system>{regions}
            <protection_domain name="{DOMAIN}" budget="900" period="1000" stack_size="0x10000" {smc}>
            <program_image path="program.elf"/>{inside}</protection_domain></system>"#
        );
        Ok((text, at_boot))
    }
}
