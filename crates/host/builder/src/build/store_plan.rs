//! Finds the children whose tracked symbols share a page with variables, and the store instructions
//! in their programs.

use std::ops::Range;

use anyhow::{Result, bail};
use hydra_manifest::{STUB_BYTES, Store};
use hydra_protocol::PAGE;

use super::region_plan::{Planner, RegionPlan, in_program};
use crate::arch::Stub;

/// Where the fault handler sees the table of stores, and its copies of the pages from before a
/// store. Both addresses are clear of those in its `domain.toml`.
pub const STORE_TABLE: u64 = 0x4000_0000;
pub const BEFORE_STORES: u64 = 0x1100_0000;

/// A child that has shared pages: pages with both tracked symbols and variables.
pub struct StorePlan {
    pub domain: usize,
    pub id: u8,
    pub shared_pages: usize,
    /// Each instruction of the child's program that can write memory, in order of address.
    pub stores: Vec<(Store, Stub)>,
}

impl StorePlan {
    pub fn stub_pages(&self) -> usize {
        (self.stores.len() * STUB_BYTES as usize).div_ceil(PAGE).max(1)
    }
}

impl<'a> Planner<'_, 'a> {
    /// Plans the stubs of each child that has shared pages in these regions.
    pub fn stores(&self, regions: &[RegionPlan]) -> Result<Vec<StorePlan>> {
        let mut plans = Vec::new();
        for child in self.children {
            let own = regions.iter().filter(|region| region.domain == child.domain);
            let shared_pages = own.map(|region| region.shared_pages.len()).sum();
            if shared_pages > 0 {
                let stores = self.stores_of(child.domain)?;
                plans.push(StorePlan { domain: child.domain, id: child.id, shared_pages, stores });
            }
        }
        Ok(plans)
    }

    /// Plans a region for a child's stubs, which are code that it can run and so must be measured.
    pub fn stubs_region(&self, plan: &StorePlan) -> RegionPlan<'a> {
        let start = self.architecture.addresses().stubs;
        let pages = start..start + (plan.stub_pages() * PAGE) as u64;
        RegionPlan { by_default: true, ..in_program(plan.domain, "stubs", pages) }
    }

    /// Lists a domain's stores, and refuses a domain that could run others. A store without a stub
    /// would count as a write to the tracked symbols, and so condemn a healthy device.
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
