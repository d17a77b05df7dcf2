//! Turns a description with `hydra:` extensions into one for the stock Microkit tool.
//!
//! The text is edited in place and every line keeps its number, so the tool's errors point into
//! the user's file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use hydra_manifest::replicas::{Bulletin, Replicas};
use hydra_manifest::vault::{BOOTED_BYTES, FIRST_CLIENT_CHANNEL, MAILBOX_STRIDE};
use hydra_manifest::{FIRST_VSPACE_SLOT, FRAME_TABLE_SLOT, Profile, Store, WatchSlot};
use hydra_protocol::{Lock, MAX_VOTERS, PAGE};
use hydra_tree::{Node, Shape};
use hydra_vault_client::MAILBOX_BYTES;

use super::crash_plan::HANDLER_FAULTS;
use super::health_plan::HEALTH_WINDOWS;
use super::locks::FRAME_TABLE;
use super::plan::Plan;
use super::recovery_plan::RecoveryPlan;
use super::replicas::Window;
use super::store_plan::{BEFORE_STORES, STORE_TABLE};
use super::vault_plan::{CHANNEL_SYMBOL, MAILBOX_SYMBOL, VaultPlan, mailbox_region};
use crate::audit::FAULTS_REGION;
use crate::board::Board;
use crate::capdl;
use crate::description::{Element, Fill, NAMESPACE, Splice, System, escaped};
use crate::elf::pages_of;

/// The region that holds attest's hash trees.
pub const TREES_REGION: &str = "hydra_trees";

/// Where attest sees the voters' records. It follows the addresses in attest's `domain.toml`.
const ATTEST_FAULTS: u64 = 0x1090_0000;

/// More than a domain has capabilities for its channels.
const MICROKIT_SLOTS: usize = 256;

struct Expansion<'a> {
    scratch: &'a Path,
    splice: Splice<'a>,
    regions: String,
    /// The region that has been declared for each device's address. Two devices may share a page.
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
    let (regions, device_regions) = Default::default();
    let mut expansion =
        Expansion { scratch, splice: Splice::new(system.root), regions, device_regions };
    for element in system.root.descendants() {
        expansion.replace_extensions(element, system, board)?;
    }

    let [attest, fault_handler] =
        [plan.attest, plan.fault_handler].map(|d| system.domains[d].element);
    for (number, target) in plan.targets.iter().enumerate() {
        let region = match target.memory {
            Some(name) => name.to_owned(),
            None => {
                expansion.declare(format!("hydra_window_{number}"), target.most_pages, false)?
            }
        };
        let window = plan.architecture.window(number);
        expansion.map(attest, &region, window, "r");
        if !target.writers.is_empty() {
            let perms = if profile.allows(Lock::CopyWriteback) { "rw" } else { "r" };
            expansion.map(fault_handler, &region, window, perms);
        }
        if let Some(recovery) = plan.recovery.as_ref().filter(|plan| plan.healing[number] != 0) {
            expansion.map(system.element(recovery.domain), &region, window, "rw");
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
    let nodes: usize =
        plan.targets.iter().map(|t| Shape { pages: t.most_pages.max(1) }.nodes()).sum();
    let pages = (nodes * size_of::<Node>()).div_ceil(PAGE);
    let trees = expansion.declare(TREES_REGION.into(), pages, false)?;
    expansion.map_as(attest, &trees, plan.architecture.addresses().trees, "rw", "trees");
    expansion.equip_for_stores(system, plan)?;
    if !plan.reporters.is_empty() {
        let windows =
            expansion.declare("hydra_health_windows".into(), plan.reporters.len(), false)?;
        expansion.map(fault_handler, &windows, HEALTH_WINDOWS, "r");
    }
    let frames: usize = plan.targets.iter().map(|t| t.writers.len() * t.most_pages).sum();
    let entries = frames + plan.watched.len() * WatchSlot::COUNT as usize;
    let children = plan.children.iter().map(|child| (child.id, system.name(child.domain)));
    expansion.give_table(fault_handler, FRAME_TABLE, entries, children)?;

    for child in &plan.children {
        let (id, Some(restart)) = (child.id, &child.restart) else { continue };
        let routine = expansion.declare(format!("hydra_restart_routine_{id}"), 1, false)?;
        let address = plan.architecture.addresses().restart_routine;
        expansion.map(system.element(child.domain), &routine, address, "rx");
        let state = expansion.declare(format!("hydra_state_{id}"), restart.state_pages, false)?;
        expansion.map(fault_handler, &state, restart.state, "rw");
        let initial =
            expansion.declare(format!("hydra_initial_{id}"), restart.initial_pages, true)?;
        expansion.map(fault_handler, &initial, restart.initial, "r");
    }
    Ok(expansion.finish(system.root))
}

impl Expansion<'_> {
    fn replace_extensions(
        &mut self,
        element: Element,
        system: &System,
        board: &Board,
    ) -> Result<()> {
        if element.node.tag_name().namespace() == Some(NAMESPACE) {
            let stock = if element.is("hydra:device") {
                self.device(element, system, board)?
            } else {
                String::new()
            };
            self.splice.replace(element.node.range(), stock);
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

    fn device(&mut self, element: Element, system: &System, board: &Board) -> Result<String> {
        let name = element.identifier("name")?;
        let lacks = |what: &str| element.error(format!("board.toml gives no {what} for {name}"));
        let device = match board.devices.get(name) {
            Some(device) => device,
            None if element.get("optional") == Some("true") => return Ok(String::new()),
            None => {
                let fix = "add it there, or see docs/guides/boards.md for what this board can run";
                return Err(element.error(format!("board.toml gives no entry for {name}; {fix}")));
            }
        };
        let mut stock = String::new();
        if let Some(Range { start, end }) = device.place() {
            let region = format!("hydra_device_{name}");
            let vaddr = element.number("vaddr")?;
            // No two regions may have one address, so a shared page gets a stand-in until later.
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

    /// Gives each child with shared pages its stubs, and the fault handler its memory for those pages.
    fn equip_for_stores(&mut self, system: &System, plan: &Plan) -> Result<()> {
        if plan.stores.is_empty() {
            return Ok(());
        }
        for child in &plan.stores {
            let stubs =
                self.declare(format!("hydra_stores_{}", child.id), child.stub_pages(), true)?;
            self.map(
                system.element(child.domain),
                &stubs,
                plan.architecture.addresses().stubs,
                "rx",
            );
        }
        let handler = system.element(plan.fault_handler);
        let stores: usize = plan.stores.iter().map(|child| child.stores.len()).sum();
        let pages = (stores * size_of::<Store>()).div_ceil(PAGE).max(1);
        let table = self.declare("hydra_stores".into(), pages, true)?;
        self.map_as(handler, &table, STORE_TABLE, "r", "stores");
        let pages = plan.stores.iter().map(|child| child.shared_pages).sum();
        let before = self.declare("hydra_before_stores".into(), pages, false)?;
        self.map_as(handler, &before, BEFORE_STORES, "rw", "before_stores");
        Ok(())
    }

    /// Gives the recovery domain the firmware, the digests, and its windows on what is erasable.
    fn equip_recovery(
        &mut self,
        domain: Element,
        recovery: &RecoveryPlan,
        plan: &Plan,
    ) -> Result<()> {
        if recovery.reboots() && plan.architecture.firmware_kind().is_some() {
            self.splice.set(domain, "smc", true);
        }
        let healable: usize = recovery.healable().map(|n| plan.targets[n].most_pages).sum();
        if healable > 0 {
            let pages = (healable * size_of::<hydra_tree::Digest>()).div_ceil(PAGE);
            let digests = self.declare("hydra_digests".into(), pages, true)?;
            self.map_as(domain, &digests, plan.architecture.digests(), "r", "digests");
        }
        for (number, piece) in recovery.erasable.iter().enumerate() {
            let pages = pages_of(piece.addresses.clone()).count();
            let region = match piece.is_region {
                true => piece.name.to_owned(),
                false => self.declare(format!("hydra_erasable_{number}"), pages, false)?,
            };
            self.map(domain, &region, plan.architecture.erasable_window(number), "rw");
        }
        Ok(())
    }

    /// Gives each of the vault's clients a mailbox and a channel.
    fn connect_clients(&mut self, system: &System, vault: &VaultPlan, plan: &Plan) -> Result<()> {
        let first = plan.architecture.addresses().mailboxes;
        for (number, (client, id)) in vault.clients.iter().enumerate() {
            let region = self.declare(mailbox_region(number), MAILBOX_BYTES / PAGE, false)?;
            self.map(
                system.element(vault.domain),
                &region,
                first + number as u64 * MAILBOX_STRIDE,
                "rw",
            );
            let map = format!(
                r#"<map mr="{region}" vaddr="{first:#x}" perms="rw" setvar_vaddr="{MAILBOX_SYMBOL}"/>"#
            );
            self.append(system.element(*client), map);
            let [client, vault] =
                [*client, vault.domain].map(|domain| escaped(system.name(domain)));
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
        let copied = plan.targets.iter().filter(|t| t.per_device.iter().any(|part| part.placed));
        let pages = copied.map(|target| target.most_pages).sum();
        if pages > 0 {
            let region = self.declare("hydra_booted".into(), pages, true)?;
            self.map_as(vault, &region, BOOTED_BYTES, "r", "booted");
        }
        Ok(())
    }

    /// Gives each voter its windows and capabilities, and attest and the fault handler their records.
    fn equip_voters(&mut self, system: &System, plan: &Plan) -> Result<()> {
        let address = |window: Window| window.address(plan.architecture);
        for replicas in &plan.replicas {
            let voter = system.element(replicas.voter);
            let name = |what: &str| format!("hydra_voter_{what}_{}", replicas.voter);
            // The windows on the copies start as further mappings of this.
            let seen = self.declare(name("seen"), replicas.pages(), false)?;
            for window in (0..replicas.copies.len()).map(Window::Copy).chain([Window::Seen]) {
                self.map(voter, &seen, address(window), "rw");
            }
            let release = self.declare(name("release"), replicas.released_pages(), true)?;
            self.map(voter, &release, address(Window::Release), "r");
            let settings =
                self.declare(name("settings"), size_of::<Replicas>().div_ceil(PAGE), true)?;
            self.map_as(voter, &settings, address(Window::Settings), "r", "settings");
            self.map_as(voter, FAULTS_REGION, address(Window::Faults), "rw", "faults");
            let copies = (0..).zip(replicas.copies.iter().map(|copy| system.name(*copy)));
            self.give_table(
                voter,
                &replicas.table(),
                MICROKIT_SLOTS + replicas.copies.len() * replicas.pages(),
                copies,
            )?;
        }
        if !plan.replicas.is_empty() {
            let faults = self.declare(
                FAULTS_REGION.into(),
                (MAX_VOTERS * Bulletin::BYTES).div_ceil(PAGE),
                false,
            )?;
            self.map_as(system.element(plan.attest), &faults, ATTEST_FAULTS, "r", "faults");
            self.map_as(system.element(plan.fault_handler), &faults, HANDLER_FAULTS, "r", "faults");
        }
        Ok(())
    }

    /// Gives a parent its children's address spaces, and stand-ins for a table of capabilities and
    /// for its capability to that.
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
        let mut cspace = format!(
            r#"<cspace><cap_tcb slot="{FRAME_TABLE_SLOT}" pd="{}"/>"#,
            escaped(parent.name())
        );
        for (id, name) in children {
            write!(
                cspace,
                r#"<cap_vspace slot="{}" pd="{}"/>"#,
                FIRST_VSPACE_SLOT + id,
                escaped(name)
            )?;
        }
        self.append(parent, cspace + "</cspace>");
        Ok(())
    }

    /// Attributes for a region whose bytes stand in the image, where they can be overwritten.
    fn prefill(&self, pages: usize) -> Result<String> {
        let file = format!("hydra_blank_{pages}.bin");
        std::fs::write(self.scratch.join(&file), vec![0; pages * PAGE])?;
        Ok(format!(r#"page_size="{PAGE}" prefill_path="{file}""#))
    }

    /// Declares a region of small pages, and returns its name.
    fn declare(&mut self, name: String, pages: usize, prefilled: bool) -> Result<String> {
        let attributes = match prefilled {
            true => self.prefill(pages)?,
            false => format!(r#"page_size="{PAGE}" size="{}""#, pages * PAGE),
        };
        write!(self.regions, r#"<memory_region name="{name}" {attributes}/>"#)?;
        Ok(name)
    }

    fn map(&mut self, domain: Element, region: &str, vaddr: u64, perms: &str) {
        let region = escaped(region);
        self.append(domain, format!(r#"<map mr="{region}" vaddr="{vaddr:#x}" perms="{perms}"/>"#));
    }

    /// The same, for a program that finds the region by a symbol.
    fn map_as(&mut self, domain: Element, region: &str, vaddr: u64, perms: &str, symbol: &str) {
        let setvars = setvars(symbol);
        self.append(
            domain,
            format!(r#"<map mr="{region}" vaddr="{vaddr:#x}" perms="{perms}" {setvars}/>"#),
        );
    }

    fn append(&mut self, parent: Element, text: String) {
        self.splice.append(parent, text, None);
    }

    fn finish(mut self, root: Element) -> String {
        self.splice.append(root, self.regions, None);
        self.splice.in_place()
    }
}

fn setvars(name: &str) -> String {
    format!(r#"setvar_vaddr="{name}_vaddr" setvar_size="{name}_size""#)
}
