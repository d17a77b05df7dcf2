//! Writes a first `attest.toml`, with every declaration that a system needs and the reason for
//! each.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use hydra_files::Visibility;
use hydra_files::typed::printable;

use super::application::Application;
use super::config::{AttestConfig, List, quoted};
use super::inputs::{board_in_kit, read_description};
use super::needs::Need;
use super::schedule::{competes, usual_attest_budget};
use crate::board::Board;
use crate::build;
use crate::description::System;

/// The board whose file is built in, so that trying `init` needs no kit.
const DEFAULT_BOARD: &str = "qemu_virt_aarch64";
const DEFAULT_BOARD_FILE: &str = include_str!("../../../../../board/qemu_virt_aarch64/board.toml");

#[derive(Args)]
pub struct Init {
    /// Your system description
    #[arg(long, value_name = "FILE")]
    pub system: PathBuf,
    /// The board that your system is built for
    #[arg(long, value_name = "NAME", default_value = DEFAULT_BOARD)]
    pub board: String,
    /// The kit that `make dist` packs. Any board but the default needs it
    #[arg(long, env = "HYDRA_KIT", value_name = "FOLDER")]
    pub kit: Option<PathBuf>,
    /// A folder to search for your ELF files, after the description's folder and before the working
    /// folder
    #[arg(long, value_name = "FOLDER")]
    pub search_path: Vec<PathBuf>,
    /// The file to write. An existing file is never overwritten
    #[arg(long, value_name = "FILE", default_value = "attest.toml")]
    pub out: PathBuf,
}

/// A first `attest.toml`.
#[derive(Default)]
pub struct Starter {
    pub text: String,
    /// What the file declares and what it leaves to its reader, for the command to print.
    pub notes: Vec<String>,
}

impl Init {
    pub fn run(&self) -> Result<Starter> {
        let out = self.out.display();
        ensure!(!self.out.exists(), "{out} exists already; name another file with --out");
        let board = match &self.kit {
            Some(kit) => board_in_kit(kit, &self.board)?,
            None if self.board == DEFAULT_BOARD => toml::from_str::<Board>(DEFAULT_BOARD_FILE)?,
            None => bail!("{} is described in the kit; give --kit, or set HYDRA_KIT", self.board),
        };
        let text = read_description(&self.system)?;
        let document = System::parse_xml(&text, &self.system)?;
        let search_path = build::search_path(&self.system, &self.search_path)?;
        let system = System::new(&document, &self.system)?;
        let application = Application::new(system, &search_path, AttestConfig::default(), board)?;

        let mut starter = Starter::default();
        let path = self.system.display();
        starter.comment(&format!("How HYDRA is added to {path} on {}.", self.board));
        starter.comment(
            "The code and constants of every domain are measured without being named here.",
        );
        starter.comment("docs/reference/attest-toml.md has all settings.");
        starter.line("version = 1");
        application.write_starter(&mut starter)?;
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

impl Application<'_> {
    fn write_starter(&self, starter: &mut Starter) -> Result<()> {
        let mut needs = self.needs()?;
        let sddf = self.sddf_drivers();
        let keeps = |needs: &[Need], device: &str| {
            needs.iter().any(|need| need.list == List::Keeps && need.name == device)
        };
        if let Some(driver) = sddf.first().filter(|_| !keeps(&needs, "nic")) {
            let why = "HYDRA shares your network, and needs no card of its own".into();
            let element = self.system.element(*driver);
            needs.push(Need { list: List::Keeps, name: "nic".into(), why, element });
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
            for (domain, how) in steerers {
                starter.comment(&format!("  {}: {how}", domain.name()));
            }
        }
        if let Some((region, free)) = self.identity_clash()? {
            starter.paragraph("Where the boot loader leaves the device's identity.");
            starter.comment(&format!("The board's usual place lies in {}.", region.name()));
            starter.setting(format!("identity-address = {free:#x}"));
        }
        self.write_timing(starter)?;

        if let Some(driver) = sddf.first().map(|driver| self.system.name(*driver)) {
            starter.paragraph("HYDRA joins this sDDF driver's network as one more client, with its own MAC and IP address.");
            starter.line(&format!("[network]\nsddf = {}", quoted(driver)));
            starter.comment("Each client's MAC address is derived from HYDRA's. To choose one for each device, name the client here.");
            starter.comment("per-device-macs = []");
            starter.notes.push(printable(&format!("HYDRA shares the network of {driver}")));
        } else if keeps(&needs, "nic") {
            let why = "has the network card, so it must carry the datagrams";
            ask_for_channel(starter, "network", why);
        }
        let lacks = |device| keeps(&needs, device) || !self.board.devices.contains_key(device);
        if lacks("disk") && lacks("rng") {
            if self.board.boot.seed {
                starter.notes.push("The boot id rests on U-Boot's seed; build U-Boot with the release's u-boot.config".into());
            } else {
                let why = "has every source of a boot id, so it must give one";
                ask_for_channel(starter, "boot-id", why);
            }
        }
        if let Some(virtualiser) = self.block_virtualisers().first() {
            starter.paragraph(
                "To keep the boot counter, updates and the vault's store on your disk, add this table.
                Your disk then needs HYDRA's partition, which `hydra-image card` or `counter` adds.
                [disk]",
            );
            starter.comment(&format!("sddf = {}", quoted(self.system.name(*virtualiser))));
        }
        starter.paragraph(
            "To update devices over the network, add this table. A release is rolled back if any domain
            crashes in its trial, or if one that is named here does not report its health.
            [recovery]
            update = true
            health-reports = []",
        );
        self.write_attest_tables(starter);
        Ok(())
    }

    /// Writes the timing settings. `background` starts at the first guest or otherwise the lowest
    /// priority, since in a working system only those can run without end.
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
        let starving = self.first_that_could_starve(&threads, partition)?;
        let boundary = busy.map(|(priority, _)| *priority).min(starving);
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

    fn write_attest_tables(&self, starter: &mut Starter) {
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
