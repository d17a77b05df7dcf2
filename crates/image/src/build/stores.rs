//! Prepares the pages in which tracked symbols lie among variables.
//!
//! The fault handler lets one store at a time through to such a page, by having the child run that
//! store in a stub. `hydra_locking::Stores` explains how. This module writes the stubs.

use std::ops::Range;

use anyhow::{Context as _, Result, bail};
use hydra_manifest::{List, STUB_BYTES, SharedPage, SharedPages, Span, Store};
use hydra_protocol::PAGE;
use zerocopy::{FromZeros, IntoBytes};

use super::editor::{Editor, TOO_MANY_PARTS};
use super::target::{Context, Target, in_program};
use crate::arch::Stub;

/// Where the fault handler sees the table of stores, and its copies of the pages from before a store.
/// Both are clear of the addresses in its `domain.toml`.
pub const STORE_TABLE: u64 = 0x4000_0000;
pub const BEFORE_STORES: u64 = 0x1100_0000;

/// A child that has shared pages.
pub struct StorePlan {
    pub domain: usize,
    pub id: u8,
    pub shared_pages: usize,
    /// Each instruction of its program that can write memory, in order of address.
    pub stores: Vec<(Store, Stub)>,
}

impl StorePlan {
    /// How many pages its stubs take.
    pub fn stub_pages(&self) -> usize {
        (self.stores.len() * STUB_BYTES as usize).div_ceil(PAGE).max(1)
    }
}

impl<'a> Context<'_, 'a> {
    /// A plan for each child that has shared pages among these targets.
    pub fn stores(&self, targets: &[Target]) -> Result<Vec<StorePlan>> {
        let mut plans = Vec::new();
        for child in self.children {
            let own = targets.iter().filter(|target| target.domain == child.domain);
            let shared_pages = own.map(|target| target.shared_pages.len()).sum();
            if shared_pages > 0 {
                let stores = self.stores_of(child.domain)?;
                plans.push(StorePlan { domain: child.domain, id: child.id, shared_pages, stores });
            }
        }
        Ok(plans)
    }

    /// The stubs are code that the child can run, so they are measured like the rest of its code.
    pub fn stubs_target(&self, plan: &StorePlan) -> Target<'a> {
        let start = self.architecture.addresses().stubs;
        let pages = start..start + (plan.stub_pages() * PAGE) as u64;
        Target { by_default: true, ..in_program(plan.domain, "stubs", pages) }
    }

    /// A store without a stub would count as a write to the tracked symbols, and so condemn a
    /// healthy device. A domain in which that could happen is refused.
    fn stores_of(&self, domain: usize) -> Result<Vec<(Store, Stub)>> {
        let (element, program) = (self.system.element(domain), &self.programs[domain]);
        let refuse = |why: &str| {
            let part = element.children("hydra:part").next().unwrap_or(element);
            part.error(format!(
                "{}'s measured symbols share a page with variables, and cannot be tracked there, \
                 since {why}; give them HYDRA_OWN_PAGE of hydra_app.h, or list them as `untracked`",
                element.name()
            ))
        };
        if program.has_writable_code() || element.children("map").any(|map| map.is_executable()) {
            bail!(refuse("it can run code from outside its program's read-only pages"));
        }
        let mut stores = Vec::new();
        for (Range { start, end }, stub) in program.stores() {
            let next = u32::try_from(end).map_err(|_| refuse("its code lies above 4 GiB"))?;
            stores.push((Store { pc: start as u32, next }, stub));
        }
        Ok(stores)
    }
}

impl Editor<'_> {
    /// The name of each region that has shared pages, as `pd/name`.
    pub fn regions_with_shared_pages(&self) -> Vec<String> {
        let shared = self.plan.targets.iter().filter(|target| !target.shared_pages.is_empty());
        shared
            .map(|target| format!("{}/{}", self.system.name(target.domain), target.name))
            .collect()
    }

    /// Writes the stubs and the table of stores, and returns what the fault handler must know of them.
    pub fn prepare_stores(&mut self) -> Result<SharedPages> {
        let mut shared = SharedPages::new_zeroed();
        let first_stub = self.plan.architecture.addresses().stubs;
        shared.first_stub.set(first_stub);
        let mut table = Vec::new();
        for plan in &self.plan.stores {
            let (stores, stubs): (Vec<Store>, Vec<Stub>) = plan.stores.iter().copied().unzip();
            self.image.write(self.system.name(plan.domain), first_stub, stubs.as_bytes())?;
            shared.stores[usize::from(plan.id)] =
                [table.len(), stores.len()].map(|n| (n as u32).into());
            table.extend(stores);
        }
        let handler = self.system.name(self.plan.fault_handler);
        self.image.write(handler, STORE_TABLE, table.as_bytes())?;

        let (mut pages, mut measured) = (Vec::new(), Vec::new());
        for (region, target) in (0..).zip(&self.plan.targets) {
            for &page in &target.shared_pages {
                let first = measured.len();
                let offset = |address: u64| ((address - page) as u32).into();
                for run in target.measured_runs(page..page + PAGE as u64) {
                    let of = pages.len() as u8;
                    measured.push(Span { of, start: offset(run.start), end: offset(run.end) });
                }
                pages.push(SharedPage {
                    child: target.writers[0].id,
                    region,
                    index: (((page - target.start) / PAGE as u64) as u32).into(),
                    measured: [first, measured.len()].map(|index| (index as u16).into()),
                });
            }
        }
        shared.pages = List::new(&pages).context(TOO_MANY_PARTS)?;
        shared.measured = List::new(&measured).context(TOO_MANY_PARTS)?;
        Ok(shared)
    }
}
