//! The changes to a stock image, and what is then read out of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hydra_files::{Reference, Region};
use hydra_manifest::{Child, List, MAX_CHILDREN};
use hydra_protocol::PAGE;
use zerocopy::FromZeros;

use crate::Layout;
use crate::capdl::{Image, Kind, Rights};
use crate::elf::pages_of;
use crate::plan::{Plan, window};
use crate::system::System;
use crate::target::Target;

/// The Microkit slot that a domain receives on.
const INPUT_SLOT: u32 = 1;

/// The Microkit slot with a copy of a domain's fault endpoint.
const FAULT_SLOT: u32 = 2;

pub struct Editor<'a> {
    pub image: Image,
    pub system: System<'a>,
    pub plan: Plan<'a>,
}

impl Editor<'_> {
    /// Points attest's placeholder pages at the frames that each target executes.
    pub fn open_code_windows(&mut self) -> Result<()> {
        let attest = self.system.domains[self.plan.attest].name;
        for (number, target) in
            self.plan.targets.iter().enumerate().filter(|(_, t)| t.memory.is_none())
        {
            let domain = self.system.domains[target.domain].name;
            let pages = &self.plan.programs[target.domain].code;
            open_window(&mut self.image, (attest, window(number)), (domain, pages))?;
        }
        Ok(())
    }

    /// Leaves each domain the right to receive on its own input only, and no way to send a fault.
    ///
    /// The stock spec would let a workload forge faults, and answer calls meant for its parent.
    pub fn take_back_rights(&mut self) -> Result<()> {
        for domain in &self.system.domains {
            let slots = self.image.slots_mut(domain.name)?;
            slots.remove(&FAULT_SLOT);
            for (_, cap) in slots.iter_mut().filter(|(slot, _)| **slot != INPUT_SLOT) {
                if matches!(cap.kind, Kind::Endpoint | Kind::Notification) {
                    let grant_reply = cap.kind == Kind::Endpoint;
                    cap.rights = Rights { read: false, write: true, grant: false, grant_reply };
                }
            }
        }
        Ok(())
    }

    /// Gives the fault handler a window on each restartable child's data, stack and IPC buffer,
    /// and a copy of the data as it starts. No attestable region is among them.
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
                let stack = pages_of(thread.sp - domain.stack_size..thread.sp);
                let state: Vec<_> =
                    data.iter().copied().chain(stack).chain([thread.ipc_buffer_addr]).collect();
                open_window(&mut self.image, (handler, restart.state), (domain.name, &state))?;
                for (copy, page) in (restart.initial..).step_by(PAGE).zip(data) {
                    let bytes = self.image.read(domain.name, *page..page + PAGE as u64)?;
                    self.image.write(handler, copy, &bytes)?;
                }
                child.entry.set(thread.ip);
                child.stack_top.set(thread.sp);
                child.state.set(restart.state);
                child.state_pages.set(restart.state_pages as u64);
                child.initial.set(restart.initial);
                child.initial_pages.set(restart.initial_pages as u64);
            }
            children.push(child);
        }
        List::new(&children).context("over 62 supervised domains")
    }

    /// The reference, read through each target's own page tables in the final image.
    pub fn reference(&self) -> Result<Reference> {
        let name = |domain: usize| self.system.domains[domain].name.to_owned();
        let supervised = self.plan.children.iter().map(|child| (child.id, name(child.domain)));
        let regions = self.plan.targets.iter().map(|target| self.region(target));
        Ok(Reference::new(supervised.collect(), regions.collect::<Result<_>>()?))
    }

    fn region(&self, target: &Target) -> Result<Region> {
        let (pd, program) =
            (self.system.domains[target.domain].name, &self.plan.programs[target.domain]);
        let size = self.size_of(target);
        let (name, start, end) = (target.name, target.start, target.start + size);
        let bytes = self.image.read(pd, start..end);
        let bytes = bytes.with_context(|| format!("{pd}/{name} cannot be attested"))?;
        let symbols = program.symbols.iter().filter(|s| s.start < end && start < s.end).cloned();
        let symbols = symbols.collect();
        Ok(Region {
            pd: pd.into(),
            name: name.into(),
            start,
            end,
            page_size: self.image.mapping(pd, start)?.size as usize,
            writable: !target.writers.is_empty(),
            writes_expected: target.writes_expected,
            symbols,
            bytes,
        })
    }

    pub fn size_of(&self, target: &Target) -> u64 {
        target.memory.map_or((target.most_pages * PAGE) as u64, |name| self.image.region_size(name))
    }

    pub fn layout(&self, reference: &Reference) -> Result<Layout> {
        let mut layout = Layout::default();
        for (domain, program) in self.system.domains.iter().zip(&self.plan.programs) {
            let regions = reference.regions().iter().filter(|region| region.pd == domain.name);
            let attestable = regions.flat_map(|region| pages_of(region.start..region.end));
            let mut pages = BTreeMap::new();
            for page in program.code.iter().chain(&program.data).copied().chain(attestable) {
                pages.extend(self.image.physical(domain.name, page)?.map(|at| (page, at)));
            }
            layout.0.insert(domain.name.into(), pages);
        }
        Ok(layout)
    }
}

/// Makes consecutive pages of one domain show the given pages of another.
fn open_window(image: &mut Image, viewer: (&str, u64), owner: (&str, &[u64])) -> Result<()> {
    for (window, page) in (viewer.1..).step_by(PAGE).zip(owner.1) {
        image.retarget(image.mapping(viewer.0, window)?, image.mapping(owner.0, *page)?)?;
    }
    Ok(())
}
