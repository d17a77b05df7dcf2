//! Edits the image that the Microkit tool wrote, to add what a description cannot express.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use hydra_files::Reference;
use hydra_manifest::vault::{ExcludedBytes, Vault};
use hydra_manifest::{Child, List, MAX_CHILDREN, MAX_SPANS, Span};
use hydra_protocol::PAGE;
use zerocopy::FromZeros;

use super::crash_plan::Watched;
use super::layout::Layout;
use super::parts;
use super::plan::Plan;
use super::region_plan::RegionPlan;
use crate::board::Board;
use crate::capdl::{Image, Kind, Rights, slot};
use crate::description::System;
use crate::ranges::{page_of, pages_of};

pub const TOO_MANY_PARTS: &str =
    "over 256 separate parts are declared; put them in sections, and declare those";

/// An image being edited. Other files of this module add the edits for their own features.
pub struct Editor<'a> {
    pub image: Image,
    pub system: System<'a>,
    pub plan: Plan<'a>,
}

impl Editor<'_> {
    /// Refuses a program that was linked with the `libmicrokit` of an earlier SDK.
    ///
    /// The library does not record its version. But up to 2.2.0 it expected the IPC buffer right
    /// after the program, where nothing is mapped now, and its pointer to the buffer shows that.
    pub fn check_libraries(&self) -> Result<()> {
        for (domain, program) in self.system.domains.iter().zip(&self.plan.programs) {
            let Ok(pointer) = program.symbol("__sel4_ipc_buffer") else { continue };
            let bytes = self.image.read(domain.name, pointer.start..pointer.end)?;
            let expected = bytes.try_into().map_or(0, u64::from_le_bytes);
            // Other run-times set the pointer only when they start.
            ensure!(
                [0, self.image.thread(domain.name)?.ipc_buffer_addr].contains(&expected),
                "{} was linked with the libmicrokit of another Microkit version, since it expects \
                 its IPC buffer at {expected:#x}; build it again with this SDK",
                domain.image.text("path")?
            );
        }
        Ok(())
    }

    /// Points the placeholder pages of each window on a program at the program's real frames.
    pub fn open_program_windows(&mut self) -> Result<()> {
        let name = |domain: usize| self.system.name(domain);
        for (number, region) in self.plan.regions.iter().enumerate() {
            if region.memory.is_some() {
                continue;
            }
            let window = self.plan.architecture.window(number);
            let pages: Vec<_> = pages_of(region.pages()).collect();
            let handler = (!region.writers.is_empty()).then_some(self.plan.fault_handler);
            for viewer in handler.into_iter().chain([self.plan.attest]) {
                self.image.open_window(name(viewer), window, name(region.domain), &pages)?;
            }
        }
        Ok(())
    }

    /// Removes from each page of a program the rights that it was linked with but does not need.
    pub fn narrow_program_rights(&mut self) -> Result<()> {
        for (domain, program) in self.plan.programs.iter().enumerate() {
            let name = self.system.name(domain);
            for page in &program.code {
                self.image.forbid_writes(self.image.mapping(name, *page)?);
            }
            for page in program.code.iter().chain(&program.data) {
                if !program.executable.contains(page) {
                    self.image.forbid_execution(self.image.mapping(name, *page)?);
                }
            }
        }
        Ok(())
    }

    /// Gives a driver the page that its device shares with one of the application's.
    pub fn share_device_pages(&mut self, board: &Board) -> Result<()> {
        for element in self.system.all("hydra:device") {
            let device = board.devices.get(element.text("name")?);
            if let Some(page) = device.and_then(|device| device.shared_page(&self.system)) {
                let window =
                    self.image.mapping(element.parent().text("name")?, element.number("vaddr")?)?;
                self.image.retarget_to_address(window, page)?;
            }
        }
        Ok(())
    }

    /// Leaves each domain the right to receive on its own input only, and no way to send a fault.
    ///
    /// The stock spec would let a workload forge faults, and answer calls meant for its parent.
    pub fn take_back_rights(&mut self) -> Result<()> {
        for domain in &self.system.domains {
            let slots = self.image.slots_mut(domain.name)?;
            slots.remove(&slot::FAULT_COPY);
            for (_, cap) in slots.iter_mut().filter(|(index, _)| **index != slot::INPUT) {
                if cap.kind.carries_messages() {
                    let grant_reply = cap.kind == Kind::Endpoint;
                    cap.rights = Rights { read: false, write: true, grant: false, grant_reply };
                }
            }
        }
        Ok(())
    }

    /// Gives the fault handler a window on each restartable child's data, stack and IPC buffer, and
    /// a copy of the initial data. Returns the list of all supervised and watched domains.
    pub fn prepare_restarts(&mut self) -> Result<List<Child, MAX_CHILDREN>> {
        let handler = self.system.domains[self.plan.fault_handler].name;
        let mut children = Vec::new();
        for supervised in &self.plan.children {
            let domain = &self.system.domains[supervised.domain];
            let thread = self.image.thread(domain.name)?;
            let mut child = Child::new_zeroed();
            child.id.set(supervised.id.into());
            if let Some(restart) = &supervised.restart {
                let data = &self.plan.programs[supervised.domain].data;
                let stack = pages_of(self.stack(supervised.domain)?);
                let state: Vec<_> =
                    data.iter().copied().chain(stack).chain([thread.ipc_buffer_addr]).collect();
                self.image.open_window(handler, restart.state, domain.name, &state)?;
                for (copy, page) in (restart.initial..).step_by(PAGE).zip(data) {
                    let bytes = self.image.read(domain.name, *page..page + PAGE as u64)?;
                    self.image.write(handler, copy, &bytes)?;
                    let mapping = self.image.mapping(domain.name, *page)?;
                    child.executable |= u8::from(mapping.cap.executable);
                }
                let has_fpu = domain.element.get("fpu") != Some("false");
                let name = if has_fpu { "hydra_restart" } else { "hydra_restart_without_fpu" };
                let routine = self.plan.programs[self.plan.fault_handler].symbol(name)?.start;
                let window = self.plan.architecture.addresses().restart_routine;
                self.image.open_window(domain.name, window, handler, &[page_of(routine)])?;
                child.restart_routine.set(window + routine % PAGE as u64);
                child.entry.set(thread.ip);
                child.stack_top.set(thread.sp);
                child.state.set(restart.state);
                child.state_pages.set(restart.state_pages as u64);
                child.initial.set(restart.initial);
                child.initial_pages.set(restart.initial_pages as u64);
            }
            children.push(child);
        }
        children.extend(self.plan.watched.iter().map(Watched::entry));
        List::new(&children).context("over 62 supervised domains")
    }

    /// Returns the bytes among each child's data that a restart keeps, as offsets in its state.
    pub fn kept_in_restarts(&self) -> Result<List<Span, MAX_SPANS>> {
        let mut spans = Vec::<Span>::new();
        for child in self.plan.children.iter().filter(|child| child.restart.is_some()) {
            let program = &self.plan.programs[child.domain];
            let declared = parts::kept_in_restarts(self.system.element(child.domain), program)?;
            for (index, page) in program.data.iter().enumerate() {
                let offset =
                    |address: u64| ((index * PAGE) as u32 + (address - page) as u32).into();
                for run in parts::measured(&declared, *page..page + PAGE as u64) {
                    let start = offset(run.start);
                    let end = offset(run.end);
                    match spans.last_mut() {
                        Some(last) if last.of == child.id && last.end == start => last.end = end,
                        _ => spans.push(Span { of: child.id, start, end }),
                    }
                }
            }
        }
        List::new(&spans).context(TOO_MANY_PARTS)
    }

    /// Returns the vault's settings, and attest's list of the per-device bytes.
    pub fn prepare_vault(&self, reference: &Reference) -> Result<Option<(Vault, ExcludedBytes)>> {
        let Some(vault) = &self.plan.vault else { return Ok(None) };
        let too_long =
            "the names of what is left out take over 12 KiB, which is more than evidence can hold";
        let settings = Vault {
            stack_bottom: self.stack(vault.domain)?.start.into(),
            mailboxes: self.plan.architecture.addresses().mailboxes.into(),
            ..reference.vault_settings().context(too_long)?
        };
        Ok(Some((settings, reference.own_bytes().context(TOO_MANY_PARTS)?)))
    }

    /// Returns the addresses of a domain's stack.
    pub fn stack(&self, domain: usize) -> Result<Range<u64>> {
        let domain = &self.system.domains[domain];
        let top = self.image.thread(domain.name)?.sp;
        Ok(top - domain.stack_size..top)
    }

    /// Returns a region's exact addresses, now that the Microkit tool has sized all memory.
    pub fn addresses_of(&self, region: &RegionPlan) -> Range<u64> {
        match region.memory {
            Some(memory) => region.start..region.start + self.image.region_size(memory),
            None => region.pages(),
        }
    }

    pub fn layout(&self, reference: &Reference) -> Result<Layout> {
        let mut layout = Layout::default();
        for (domain, program) in self.plan.programs.iter().enumerate() {
            let name = self.system.name(domain);
            let regions = reference.regions().iter().filter(|region| region.pd == name);
            let attestable = regions.flat_map(|region| pages_of(region.start..region.end));
            let mut pages = BTreeMap::new();
            for page in program.code.iter().chain(&program.data).copied().chain(attestable) {
                pages.extend(self.image.physical(name, page)?.map(|at| (page, at)));
            }
            layout.0.insert(name.into(), pages);
        }
        Ok(layout)
    }
}
