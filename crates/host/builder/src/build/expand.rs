//! Turns a description with `hydra:` extensions into one for the stock Microkit tool.
//!
//! The text is edited in place and every line keeps its number, so the tool's errors point into
//! the user's file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use hydra_manifest::replicas::{Replicas, SharedFaults};
use hydra_manifest::vault::{BOOTED_BYTES, FIRST_CLIENT_CHANNEL, MAILBOX_STRIDE};
use hydra_manifest::{FIRST_VSPACE_SLOT, FRAME_TABLE_SLOT, Profile, Store, WatchSlot};
use hydra_protocol::{Lock, MAX_VOTERS, PAGE};
use hydra_tree::{Node, Shape};
use hydra_vault_client::MAILBOX_BYTES;

use super::crash_plan::HANDLER_FAULTS;
use super::health_plan::HEALTH_WINDOWS;
use super::live_plan::{self, LivePlan};
use super::locks::FRAME_TABLE;
use super::plan::Plan;
use super::recovery_plan::RecoveryPlan;
use super::replicas::Window;
use super::store_plan::{BEFORE_STORES, STORE_TABLE};
use super::vault_plan::{CHANNEL_SYMBOL, MAILBOX_SYMBOL, VaultPlan, mailbox_region};
use crate::audit::{FAULTS_REGION, TABLES_REGION};
use crate::board::Board;
use crate::capdl;
use crate::description::{Element, Fill, NAMESPACE, Splice, System, escaped};
use crate::ranges::pages_of;

/// The name of the memory region that holds attest's hash trees.
pub const TREES_REGION: &str = "hydra_trees";

/// Where attest sees the voters' records, after the addresses in its `domain.toml`.
const ATTEST_FAULTS: u64 = 0x10a0_0000;

/// An upper bound on the capabilities that a domain has for its channels.
const MICROKIT_SLOTS: usize = 256;

struct Expansion<'a> {
    scratch: &'a Path,
    splice: Splice<'a>,
    /// The memory regions and channels to add at the end of the description.
    regions: String,
    /// The memory region declared for each device's address. Two devices may share a page.
    device_regions: BTreeMap<u64, String>,
}

/// Returns the stock description. The prefill files that it names are written to `scratch`.
pub fn expand(
    system: &System,
    plan: &Plan,
    board: &Board,
    profile: &Profile,
    scratch: &Path,
) -> Result<String> {
    let mut expansion = Expansion {
        scratch,
        splice: Splice::new(system.root),
        regions: String::new(),
        device_regions: BTreeMap::new(),
    };
    for element in system.root.descendants() {
        expansion.replace_extensions(element, system, board)?;
    }

    let attest = system.element(plan.attest);
    let fault_handler = system.element(plan.fault_handler);
    for (number, region) in plan.regions.iter().enumerate() {
        let memory = match region.memory {
            Some(name) => name.to_owned(),
            None => expansion.blank(format!("hydra_window_{number}"), region.most_pages)?,
        };
        let window = plan.architecture.window(number);
        expansion.map(attest, &memory, window, "r");
        if !region.writers.is_empty() {
            let perms = if profile.allows(Lock::CopyWriteback) { "rw" } else { "r" };
            expansion.map(fault_handler, &memory, window, perms);
        }
        if let Some(recovery) = plan.recovery.as_ref().filter(|plan| plan.healing[number] != 0) {
            expansion.map(system.element(recovery.domain), &memory, window, "rw");
        }
    }
    if let Some(recovery) = &plan.recovery {
        expansion.equip_recovery(system.element(recovery.domain), recovery, plan)?;
    }
    if let Some(vault) = &plan.vault {
        expansion.connect_clients(system, vault, plan)?;
        expansion.give_booted_bytes(system.element(vault.domain), plan)?;
    }
    expansion.equip_voters(system, plan)?;
    if let Some(live) = &plan.live {
        expansion.equip_inspector(system, live, fault_handler)?;
    }
    let nodes: usize =
        plan.regions.iter().map(|r| Shape { pages: r.most_pages.max(1) }.nodes()).sum();
    let pages = (nodes * size_of::<Node>()).div_ceil(PAGE);
    let trees = expansion.blank(TREES_REGION.into(), pages)?;
    expansion.map_as(attest, &trees, plan.architecture.addresses().trees, "rw", "trees");
    expansion.equip_for_stores(system, plan)?;
    if !plan.reporters.is_empty() {
        let windows = expansion.blank("hydra_health_windows".into(), plan.reporters.len())?;
        expansion.map(fault_handler, &windows, HEALTH_WINDOWS, "r");
    }
    let frames: usize = plan.regions.iter().map(|r| r.writers.len() * r.most_pages).sum();
    let entries = frames + plan.watched.len() * WatchSlot::COUNT as usize;
    let children = plan.children.iter().map(|child| (child.id, system.name(child.domain)));
    expansion.give_table(fault_handler, FRAME_TABLE, entries, children)?;

    for child in &plan.children {
        let Some(restart) = &child.restart else { continue };
        let id = child.id;
        let routine = expansion.blank(format!("hydra_restart_routine_{id}"), 1)?;
        let address = plan.architecture.addresses().restart_routine;
        expansion.map(system.element(child.domain), &routine, address, "rx");
        let state = expansion.blank(format!("hydra_state_{id}"), restart.state_pages)?;
        expansion.map(fault_handler, &state, restart.state, "rw");
        let initial = expansion.in_image(format!("hydra_initial_{id}"), restart.initial_pages)?;
        expansion.map(fault_handler, &initial, restart.initial, "r");
    }
    expansion.splice.append(system.root, expansion.regions, None);
    Ok(expansion.splice.in_place())
}

impl Expansion<'_> {
    fn replace_extensions(
        &mut self,
        element: Element,
        system: &System,
        board: &Board,
    ) -> Result<()> {
        if element.is("hydra:device") {
            let stock = self.device(element, system, board)?;
            self.splice.replace(element.node.range(), stock);
        } else if element.node.tag_name().namespace() == Some(NAMESPACE) {
            self.splice.replace(element.node.range(), String::new());
        }
        for attribute in element.node.attributes().filter(|a| a.namespace() == Some(NAMESPACE)) {
            let stock = match attribute.name() {
                "as" => setvars(element.identifier("hydra:as")?),
                "fill" => {
                    let fill = Fill::ALL.iter().find(|(_, name, _)| *name == attribute.value());
                    let (_, _, size) =
                        fill.ok_or_else(|| element.error("this hydra:fill is unknown"))?;
                    self.prefill(size.div_ceil(PAGE))?
                }
                _ => String::new(),
            };
            self.splice.replace(attribute.range(), stock);
        }
        Ok(())
    }

    /// Returns the `<map>` and `<irq>` elements that stand for a `<hydra:device>`.
    fn device(&mut self, element: Element, system: &System, board: &Board) -> Result<String> {
        let name = element.identifier("name")?;
        let lacks = |what: &str| element.error(format!("board.toml gives no {what} for {name}"));
        let device = match board.devices.get(name) {
            Some(device) => device,
            None if element.is_set("optional") => return Ok(String::new()),
            None => {
                let fix = "add it there, or see docs/guides/boards.md for what this board can run";
                return Err(element.error(format!("board.toml gives no entry for {name}; {fix}")));
            }
        };
        let mut stock = String::new();
        if let Some(Range { start, end }) = device.place() {
            let region = format!("hydra_device_{name}");
            let vaddr = element.number("vaddr")?;
            // Two memory regions cannot have one address. A shared page gets a placeholder here,
            // which `Editor::share_device_pages` points at the real frame.
            let place = match device.shared_page(system) {
                Some(_) => String::new(),
                None => format!(r#" phys_addr="{start:#x}""#),
            };
            if !self.device_regions.contains_key(&start) {
                let size = end - start;
                write!(self.regions, r#"<memory_region name="{region}" size="{size}"{place}/>"#)?;
            }
            let region = self.device_regions.entry(start).or_insert(region);
            let setvars = setvars(name);
            let cached = device.memory.is_some() && !device.uncached;
            write!(
                stock,
                r#"<map mr="{region}" vaddr="{vaddr:#x}" cached="{cached}" {setvars}/>"#
            )?;
        }
        if element.get("irq_id").is_some() {
            ensure!(!device.irqs.is_empty(), lacks("irqs"));
            let trigger = if device.edge { "edge" } else { "level" };
            for (id, irq) in (element.number("irq_id")?..).zip(&device.irqs) {
                write!(stock, r#"<irq irq="{irq}" id="{id}" trigger="{trigger}"/>"#)?;
            }
        }
        Ok(stock)
    }

    /// Maps the store stubs into each child that has shared pages. Gives the fault handler its
    /// table of stores, and room for a copy of each shared page.
    fn equip_for_stores(&mut self, system: &System, plan: &Plan) -> Result<()> {
        if plan.stores.is_empty() {
            return Ok(());
        }
        let first_stub = plan.architecture.addresses().stubs;
        for child in &plan.stores {
            let stubs = self.in_image(format!("hydra_stores_{}", child.id), child.stub_pages())?;
            self.map(system.element(child.domain), &stubs, first_stub, "rx");
        }
        let handler = system.element(plan.fault_handler);
        let stores: usize = plan.stores.iter().map(|child| child.stores.len()).sum();
        let pages = (stores * size_of::<Store>()).div_ceil(PAGE).max(1);
        let table = self.in_image("hydra_stores".into(), pages)?;
        self.map_as(handler, &table, STORE_TABLE, "r", "stores");
        let pages = plan.stores.iter().map(|child| child.shared_pages).sum();
        let before = self.blank("hydra_before_stores".into(), pages)?;
        self.map_as(handler, &before, BEFORE_STORES, "rw", "before_stores");
        Ok(())
    }

    /// Gives the recovery domain the right to call the firmware, the digests of the pages that it
    /// can heal, and its windows on erasable memory.
    fn equip_recovery(
        &mut self,
        domain: Element,
        recovery: &RecoveryPlan,
        plan: &Plan,
    ) -> Result<()> {
        if recovery.reboots() && plan.architecture.firmware_kind().is_some() {
            self.splice.set(domain, "smc", true);
        }
        let healable: usize = recovery.healable().map(|n| plan.regions[n].most_pages).sum();
        if healable > 0 {
            let pages = (healable * size_of::<hydra_tree::Digest>()).div_ceil(PAGE);
            let digests = self.in_image("hydra_digests".into(), pages)?;
            self.map_as(domain, &digests, plan.architecture.digests(), "r", "digests");
        }
        for (number, piece) in recovery.erasable.iter().enumerate() {
            let pages = pages_of(piece.addresses.clone()).count();
            let region = match piece.is_region {
                true => piece.name.to_owned(),
                false => self.blank(format!("hydra_erasable_{number}"), pages)?,
            };
            self.map(domain, &region, plan.architecture.erasable_window(number), "rw");
        }
        Ok(())
    }

    /// Gives each of the vault's clients a mailbox and a channel.
    fn connect_clients(&mut self, system: &System, vault: &VaultPlan, plan: &Plan) -> Result<()> {
        let first = plan.architecture.addresses().mailboxes;
        for (number, (client, id)) in vault.clients.iter().enumerate() {
            let region = self.blank(mailbox_region(number), MAILBOX_BYTES / PAGE)?;
            let in_vault = first + number as u64 * MAILBOX_STRIDE;
            self.map(system.element(vault.domain), &region, in_vault, "rw");
            let map = format!(
                r#"<map mr="{region}" vaddr="{first:#x}" perms="rw" setvar_vaddr="{MAILBOX_SYMBOL}"/>"#
            );
            self.append(system.element(*client), map);
            let client = escaped(system.name(*client));
            let vault = escaped(system.name(vault.domain));
            let own = usize::from(FIRST_CLIENT_CHANNEL) + number;
            write!(
                self.regions,
                r#"<channel><end pd="{client}" id="{id}" setvar_id="{CHANNEL_SYMBOL}"/><end pd="{vault}" id="{own}"/></channel>"#
            )?;
        }
        Ok(())
    }

    /// Gives the vault room for its copy of the regions that the loader puts per-device bytes into.
    fn give_booted_bytes(&mut self, vault: Element, plan: &Plan) -> Result<()> {
        let copied = plan.regions.iter().filter(|r| r.per_device.iter().any(|part| part.placed));
        let pages = copied.map(|region| region.most_pages).sum();
        if pages > 0 {
            let region = self.in_image("hydra_booted".into(), pages)?;
            self.map_as(vault, &region, BOOTED_BYTES, "r", "booted");
        }
        Ok(())
    }

    /// Gives each voter its windows and capabilities, and lets attest and the fault handler read
    /// the voters' records.
    fn equip_voters(&mut self, system: &System, plan: &Plan) -> Result<()> {
        let address = |window: Window| window.address(plan.architecture);
        for replicas in &plan.replicas {
            let voter = system.element(replicas.voter);
            let name = |what: &str| format!("hydra_voter_{what}_{}", replicas.voter);
            // The windows on the copies start as further mappings of this memory, and the editor
            // later points them at the copies' frames.
            let seen = self.blank(name("seen"), replicas.pages())?;
            for window in (0..replicas.copies.len()).map(Window::Copy).chain([Window::Seen]) {
                self.map(voter, &seen, address(window), "rw");
            }
            let release = self.in_image(name("release"), replicas.released_pages())?;
            self.map(voter, &release, address(Window::Release), "r");
            let settings = self.in_image(name("settings"), size_of::<Replicas>().div_ceil(PAGE))?;
            self.map_as(voter, &settings, address(Window::Settings), "r", "settings");
            self.map_as(voter, FAULTS_REGION, address(Window::Faults), "rw", "faults");
            let copies = (0..).zip(replicas.copies.iter().map(|copy| system.name(*copy)));
            let entries = MICROKIT_SLOTS + replicas.copies.len() * replicas.pages();
            self.give_table(voter, &replicas.table(), entries, copies)?;
        }
        if !plan.replicas.is_empty() {
            let pages = (MAX_VOTERS * SharedFaults::BYTES).div_ceil(PAGE);
            let faults = self.blank(FAULTS_REGION.into(), pages)?;
            self.map_as(system.element(plan.attest), &faults, ATTEST_FAULTS, "r", "faults");
            self.map_as(system.element(plan.fault_handler), &faults, HANDLER_FAULTS, "r", "faults");
        }
        Ok(())
    }

    /// Gives the inspector its tables, its memory and its windows, and the fault handler its windows
    /// on the stacks.
    fn equip_inspector(
        &mut self,
        system: &System,
        live: &LivePlan,
        handler: Element,
    ) -> Result<()> {
        let inspector = system.element(live.domain);
        let pages = |bytes: usize| bytes.div_ceil(PAGE).max(1);
        let tables = self.in_image(TABLES_REGION.into(), pages(live.tables().len()))?;
        self.map_as(inspector, &tables, live_plan::TABLES, "r", "tables");
        let bytes = live.targets.len() * size_of::<hydra_inspector::State>();
        let states = self.blank("hydra_live_states".into(), pages(bytes))?;
        self.map_as(inspector, &states, live_plan::STATES, "rw", "states");
        let constants = self.blank("hydra_live_constants".into(), pages(live.constant_bytes()))?;
        self.map_as(inspector, &constants, live_plan::CONSTANTS, "rw", "constants");

        let stacks =
            live.threads().map(|target| system.domains[target.domain].stack_size as usize / PAGE);
        for (viewer, name, pages) in
            [(inspector, "data", live.window_pages), (handler, "stacks", stacks.sum())]
        {
            if pages > 0 {
                let windows = self.blank(format!("hydra_live_{name}"), pages)?;
                self.map(viewer, &windows, live_plan::WINDOWS, "r");
            }
        }
        live.regions.iter().for_each(|(name, window)| self.map(inspector, name, *window, "r"));
        Ok(())
    }

    /// Gives a parent its children's address spaces. Also adds placeholders for a table of
    /// capabilities and for the parent's capability to it, which `Image::make_table` replaces.
    fn give_table<'n>(
        &mut self,
        parent: Element,
        region: &str,
        entries: usize,
        children: impl Iterator<Item = (u8, &'n str)>,
    ) -> Result<()> {
        std::fs::write(self.scratch.join(format!("{region}.bin")), capdl::room_for_table(entries))?;
        write!(
            self.regions,
            r#"<memory_region name="{region}" page_size="0x200000" prefill_path="{region}.bin"/>"#
        )?;
        let holder = escaped(parent.name());
        let mut cspace = format!(r#"<cspace><cap_tcb slot="{FRAME_TABLE_SLOT}" pd="{holder}"/>"#);
        for (id, name) in children {
            let slot = FIRST_VSPACE_SLOT + id;
            write!(cspace, r#"<cap_vspace slot="{slot}" pd="{}"/>"#, escaped(name))?;
        }
        self.append(parent, cspace + "</cspace>");
        Ok(())
    }

    /// Returns the attributes for a memory region whose bytes are stored in the image, where the
    /// editor can overwrite them.
    fn prefill(&self, pages: usize) -> Result<String> {
        let file = format!("hydra_blank_{pages}.bin");
        std::fs::write(self.scratch.join(&file), vec![0; pages * PAGE])?;
        Ok(format!(r#"page_size="{PAGE}" prefill_path="{file}""#))
    }

    /// Declares a memory region that the boot code fills with zeros, and returns its name.
    fn blank(&mut self, name: String, pages: usize) -> Result<String> {
        let size = pages * PAGE;
        write!(self.regions, r#"<memory_region name="{name}" page_size="{PAGE}" size="{size}"/>"#)?;
        Ok(name)
    }

    /// Declares a memory region whose bytes are stored in the image, and returns its name.
    fn in_image(&mut self, name: String, pages: usize) -> Result<String> {
        let attributes = self.prefill(pages)?;
        write!(self.regions, r#"<memory_region name="{name}" {attributes}/>"#)?;
        Ok(name)
    }

    fn map(&mut self, domain: Element, region: &str, vaddr: u64, perms: &str) {
        let region = escaped(region);
        self.append(domain, format!(r#"<map mr="{region}" vaddr="{vaddr:#x}" perms="{perms}"/>"#));
    }

    /// Maps a memory region, and puts its address and size into `symbol`'s variables.
    fn map_as(&mut self, domain: Element, region: &str, vaddr: u64, perms: &str, symbol: &str) {
        let setvars = setvars(symbol);
        let map = format!(r#"<map mr="{region}" vaddr="{vaddr:#x}" perms="{perms}" {setvars}/>"#);
        self.append(domain, map);
    }

    fn append(&mut self, parent: Element, text: String) {
        self.splice.append(parent, text, None);
    }
}

fn setvars(name: &str) -> String {
    format!(r#"setvar_vaddr="{name}_vaddr" setvar_size="{name}_size""#)
}
