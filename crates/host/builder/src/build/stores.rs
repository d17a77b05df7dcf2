//! Prepares the pages in which tracked symbols lie among variables.
//!
//! The fault handler lets one store at a time through to such a page, by having the child run that
//! store in a stub. `hydra_locking::Stores` explains how. This module writes the stubs.

use anyhow::{Context, Result};
use hydra_manifest::{List, SharedPage, SharedPages, Span, Store};
use hydra_protocol::PAGE;
use zerocopy::{FromZeros, IntoBytes};

use super::editor::{Editor, TOO_MANY_PARTS};
use super::store_plan::STORE_TABLE;
use crate::arch::Stub;

impl Editor<'_> {
    /// Returns the name of each region that has shared pages, as `pd/name`.
    pub fn regions_with_shared_pages(&self) -> Vec<String> {
        let shared = self.plan.regions.iter().filter(|region| !region.shared_pages.is_empty());
        shared.map(|r| format!("{}/{}", self.system.name(r.domain), r.name)).collect()
    }

    /// Writes the stubs and the table of stores, and returns the fault handler's settings for them.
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

        let mut pages = Vec::new();
        let mut measured = Vec::new();
        for (number, region) in (0..).zip(&self.plan.regions) {
            for &page in &region.shared_pages {
                let first = measured.len();
                let offset = |address: u64| ((address - page) as u32).into();
                for run in region.measured_runs(page..page + PAGE as u64) {
                    let of = pages.len() as u8;
                    measured.push(Span { of, start: offset(run.start), end: offset(run.end) });
                }
                pages.push(SharedPage {
                    child: region.writers[0].id,
                    region: number,
                    index: (((page - region.start) / PAGE as u64) as u32).into(),
                    measured: [first, measured.len()].map(|index| (index as u16).into()),
                });
            }
        }
        shared.pages = List::new(&pages).context(TOO_MANY_PARTS)?;
        shared.measured = List::new(&measured).context(TOO_MANY_PARTS)?;
        Ok(shared)
    }
}
