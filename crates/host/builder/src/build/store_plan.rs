//! The children whose tracked symbols lie among variables, and the stores in their programs.

use std::ops::Range;

use anyhow::{Result, bail};
use hydra_manifest::{STUB_BYTES, Store};
use hydra_protocol::PAGE;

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
        let element = self.system.element(domain);
        let program = &self.programs[domain];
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
