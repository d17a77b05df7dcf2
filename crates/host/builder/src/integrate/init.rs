//! Writes a first `attest.toml`, with every declaration that a system needs and the reason for each.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use hydra_files::Visibility;
use hydra_files::typed::printable;

use super::config::{AttestConfig, List, quoted};
use super::inputs::{board_in_kit, read_description};
use super::job::Job;
use super::needs::Need;
use super::schedule::{competes, usual_attest_budget};
use crate::board::Board;
use crate::build;
use crate::description::System;

/// This one is built in, so that a first look at a system needs no kit.
const DEFAULT_BOARD: &str = "qemu_virt_aarch64";
const DEFAULT_BOARD_FILE: &str = include_str!("../../../../../board/qemu_virt_aarch64/board.toml");

/// Which system to look at.
#[derive(Args)]
pub struct Init {
    /// Your system description
    #[arg(long, value_name = "FILE")]
    pub system: PathBuf,
    /// The board that it is built for
    #[arg(long, value_name = "NAME", default_value = DEFAULT_BOARD)]
    pub board: String,
    /// The kit that `make dist` packs. Any board but the default needs it
    #[arg(long, env = "HYDRA_KIT", value_name = "FOLDER")]
    pub kit: Option<PathBuf>,
    /// Where to look for your ELF files, after the description's folder and before this one
    #[arg(long, value_name = "FOLDER")]
    pub search_path: Vec<PathBuf>,
    /// The file to write. It is never overwritten
    #[arg(long, value_name = "FILE", default_value = "attest.toml")]
    pub out: PathBuf,
}

/// A first `attest.toml`.
#[derive(Default)]
pub struct Starter {
    /// The file.
    pub text: String,
    /// What it declares, and what it leaves to its reader, each as a sentence.
    pub notes: Vec<String>,
}

impl Init {
    /// Writes the file.
    pub fn run(&self) -> Result<Starter> {
        let out = self.out.display();
        ensure!(!self.out.exists(), "{out} exists already; name another file with --out");
        let board = match &self.kit {
            Some(kit) => board_in_kit(kit, &self.board)?,
            None if self.board == DEFAULT_BOARD => toml::from_str::<Board>(DEFAULT_BOARD_FILE)?,
            None => anyhow::bail!(
                "{} is described in the kit; give --kit, or set HYDRA_KIT",
                self.board
            ),
        };
        let text = read_description(&self.system)?;
        let document = System::parse_xml(&text, &self.system)?;
        let search_path = build::search_path(&self.system, &self.search_path)?;
        let job = Job::new(
            System::new(&document, &self.system)?,
            &search_path,
            AttestConfig::default(),
            board,
        )?;

        let mut starter = Starter::default();
        starter.comment(&format!(
            "How HYDRA is added to {} on {}.",
            self.system.display(),
            self.board
        ));
        starter.comment(
            "The code and constants of every domain are measured without being named here.",
        );
        starter.comment("docs/guides/integrate.md has all settings.");
        starter.line("version = 1");
        job.write_starter(&mut starter)?;
        hydra_files::create(&self.out, starter.text.as_bytes(), Visibility::Public)?;
        Ok(starter)
    }
}

impl Starter {
    fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    fn comment(&mut self, text: &str) {
        self.line(&format!("# {}", printable(text)));
    }

    fn paragraph(&mut self, text: &str) {
        self.line("");
        text.lines().for_each(|line| self.comment(line.trim()));
    }

    fn setting(&mut self, line: String) {
        self.line(&line);
        self.notes.push(line);
    }
}

fn meaning(list: List) -> &'static str {
    match list {
        List::Keeps => "The devices that your system drives. HYDRA leaves them alone.",
        List::Drivers => "The domains and guests that hold device registers.",
        List::Trusted => "These could read HYDRA's key, so a verdict is only as good as they are.",
        List::WritableCode => {
            "Memory that can be both written and run, by its region or its domain.
            Unless it is named as `fixed` below, every verdict says that it is not measured."
        }
        List::UnmeasuredCode => {
            "Regions that can be run and are not measured. Every verdict says so.
            If one never changes, name it as `fixed` below instead."
        }
    }
}

impl Job<'_> {
    fn write_starter(&self, starter: &mut Starter) -> Result<()> {
        let mut needs = self.needs()?;
        let sddf = self.sddf_drivers();
        let keeps = |needs: &[Need], device: &str| {
            needs.iter().any(|need| need.list == List::Keeps && need.name == device)
        };
        if let Some(driver) = sddf.first().filter(|_| !keeps(&needs, "nic")) {
            let why = "HYDRA shares your network, and needs no card of its own".into();
            needs.push(Need {
                list: List::Keeps,
                name: "nic".into(),
                why,
                element: self.system.element(*driver),
            });
        }
        for list in List::ALL.into_iter().filter(|list| needs.iter().any(|need| need.list == *list))
        {
            let own = || needs.iter().filter(|need| need.list == list);
            starter.paragraph(meaning(list));
            for Need { why, element, .. } in own() {
                starter.comment(&format!("  line {}: {why}", element.line()));
            }
            starter.setting(list.line(own().map(|need| &need.name)));
        }
        let steerers = self.dma_steerers()?;
        if !steerers.is_empty() {
            starter
                .paragraph("These steer DMA, so they count as trusted too, without being listed:");
            steerers
                .iter()
                .for_each(|(domain, how)| starter.comment(&format!("  {}: {how}", domain.name())));
        }
        if let Some((region, free)) = self.identity_clash()? {
            starter.paragraph("Where the boot loader leaves the device's identity.");
            starter.comment(&format!("The board's usual place lies in {}.", region.name()));
            starter.setting(format!("identity-address = {free:#x}"));
        }
        self.write_timing(starter)?;

        match sddf[..] {
            [driver, ..] => {
                starter.paragraph("HYDRA joins this sDDF driver's network as one more client, with its own MAC and IP address.");
                starter.line(&format!("[network]\nsddf = {}", quoted(self.system.name(driver))));
                starter.notes.push(printable(&format!(
                    "HYDRA shares the network of {}",
                    self.system.name(driver)
                )));
            }
            [] if keeps(&needs, "nic") => ask_for_channel(
                starter,
                "network",
                "has the network card, so it must carry the datagrams",
            ),
            [] => {}
        }
        if ["disk", "rng"]
            .iter()
            .all(|source| keeps(&needs, source) || !self.board.devices.contains_key(*source))
        {
            ask_for_channel(
                starter,
                "boot-id",
                "has every source of a boot id, so it must give one",
            );
        }
        starter.paragraph(
            "To update devices over the network, add this table. A release is rolled back if any domain
            crashes in its trial, or if one that is named here does not report its health.
            [recovery]
            update = true
            health-reports = []",
        );
        self.write_targets(starter);
        Ok(())
    }

    /// In a system that works, only a guest or the lowest priority can run without end.
    fn write_timing(&self, starter: &mut Starter) -> Result<()> {
        let threads = self.by_priority()?;
        let partition = self.partition()?;
        if let Some(partition) = partition {
            starter.paragraph("HYDRA runs in this part of the domain schedule, and takes no time from the others.");
            starter.setting(format!("schedule-domain = {}", quoted(partition)));
        }
        let rivals = || threads.iter().filter(|(_, thread)| competes(*thread, partition));
        let busy =
            rivals().find(|(_, thread)| thread.is("virtual_machine")).or(rivals().next_back());
        let boundary = busy
            .map(|(priority, _)| *priority)
            .min(self.first_that_could_starve(&threads, partition)?);
        let background = threads.iter().filter(|(priority, _)| Some(*priority) <= boundary);
        let background: Vec<_> = background.map(|(_, thread)| quoted(thread.name())).collect();
        starter.paragraph(
            "Attest runs ahead of these, within its budget, and never ahead of the others.
            List whatever may run without end, or the device will be unreachable while it does.
            Take out whatever must never wait for a measurement.",
        );
        starter.setting(format!("background = [{}]", background.join(", ")));
        starter.comment("Attest's microseconds in every period. A verdict takes period / budget times its work.");
        starter.comment(&format!("budget = {}", usual_attest_budget().0));
        starter.comment(&format!("period = {}", usual_attest_budget().1));
        Ok(())
    }

    fn write_targets(&self, starter: &mut Starter) {
        starter.paragraph(
            "To measure more of a domain, name its regions, sections or symbols in a table like this.
            A top-level domain with a table becomes a child of HYDRA's fault handler, which locks
            and tracks the memory that is named.
            [attest.DOMAIN]
            fixed = []        # it must stay as built
            per-device = []   # it must equal each device's own file",
        );
        if self.programs.iter().any(|program| !program.possible_settings.is_empty()) {
            starter.paragraph(
                "These sections may hold variables, so they are left out. If nothing writes them:",
            );
        }
        for (domain, program) in self.system.domains.iter().zip(&self.programs) {
            let sections: Vec<_> =
                program.possible_settings.iter().map(|section| quoted(&section.name)).collect();
            if !sections.is_empty() {
                starter.comment(&format!("[attest.{}]", quoted(domain.name)));
                starter.comment(&format!("fixed = [{}]", sections.join(", ")));
            }
        }
    }
}

fn ask_for_channel(starter: &mut Starter, table: &str, why: &str) {
    starter.paragraph(&format!(
        "Your system {why}. That takes code: see docs/guides/channel.md.
        [{table}]
        domain = \"DOMAIN\"
        channel = 61"
    ));
    starter.notes.push(format!("TO DO: your system {why}; complete [{table}]"));
}
