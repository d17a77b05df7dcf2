//! Plans the attestable regions among a program's data: the pages that hold its declared symbols
//! and its constants.

use std::ops::Range;

use anyhow::{Result, bail};
use hydra_files::Symbol;
use hydra_protocol::PAGE;

use super::parts::{self, Declared, Kind};
use super::region_plan::{Planner, RegionPlan, UNLOCKED, in_program, needs_locks};
use crate::ranges::{overlap, pages_of, runs_of_pages};

/// The section that `HYDRA_OWN_PAGE` of `hydra_app.h` puts a symbol in.
const OWN_PAGES: &str = ".data.hydra_own_page";

impl<'a> Planner<'_, 'a> {
    /// Plans a region for each run of data pages with tracked bytes, each run with other declared
    /// bytes, and each run with nothing but constants.
    ///
    /// A region has one record of writes, so tracked bytes and bytes whose writes are expected are
    /// never in one region. Where they share a page, each region has the other's bytes as a hole.
    pub fn data(&self, domain: usize) -> Result<Vec<RegionPlan<'a>>> {
        let all = parts::of(self.system.element(domain), &self.programs[domain])?;
        let can_lock = self.writer(self.system.element(domain), 0).is_ok();
        let is_untracked = |part: &Declared| can_lock && part.writes_expected;
        let tracked = self.pages_with(domain, &only(&all, |p| !p.by_default && !is_untracked(p)));
        let untracked = self.pages_with(domain, &only(&all, is_untracked));
        let is_in = |pages: &[u64], page: u64| pages.binary_search(&page).is_ok();
        let mut constants = self.pages_with(domain, &all);
        constants.retain(|page| !is_in(&tracked, *page) && !is_in(&untracked, *page));

        let mut regions = Vec::new();
        for pages in runs_of_pages(&tracked) {
            regions.push(self.declared_data(domain, pages, &only(&all, |p| !is_untracked(p)))?);
        }
        for pages in runs_of_pages(&untracked) {
            let own = only(&all, |part| part.by_default || is_untracked(part));
            let mut region = self.declared_data(domain, pages.clone(), &own)?;
            // A page can be locked through only one region, so attest reads this one in full each
            // time.
            if pages_of(pages).any(|page| is_in(&tracked, page)) {
                region.writers.clear();
                region.unlocked = true;
            }
            regions.push(region);
        }
        // Locks cost the domain time, so only declared memory gets them.
        for pages in runs_of_pages(&constants) {
            let region = in_program(domain, "constants", pages);
            let region = RegionPlan { by_default: true, unlocked: true, ..region };
            regions.push(self.with_parts(region, &all, Kind::Mutable)?);
        }
        Ok(regions)
    }

    /// Returns the data pages that hold measured bytes of `parts`, in order.
    fn pages_with(&self, domain: usize, parts: &[Declared]) -> Vec<u64> {
        let data = runs_of_pages(&self.programs[domain].data).into_iter();
        let measured = data.flat_map(|run| parts::measured(parts, run));
        let mut pages = Vec::from_iter(measured.flat_map(pages_of));
        pages.dedup();
        pages
    }

    /// Plans the region for some pages with declared bytes, and locks it if the domain allows that.
    fn declared_data(
        &self,
        domain: usize,
        pages: Range<u64>,
        parts: &[Declared],
    ) -> Result<RegionPlan<'a>> {
        let mut region = in_program(domain, "data", pages.clone());
        let mut declared = parts.iter().filter(|part| {
            !part.by_default && part.kind != Kind::Mutable && overlap(&part.addresses, &pages)
        });
        let writer = self.writer(self.system.element(domain), pages.start);
        match (writer, declared.find(|part| needs_locks(part.element))) {
            (Ok(writer), _) => region.writers.push(writer),
            (Err(why), Some(part)) => {
                bail!(part.element.error(format!("its page cannot be locked: {why}; {UNLOCKED}")))
            }
            (Err(_), None) => region.unlocked = true,
        }
        let mut region = self.with_parts(region, parts, Kind::Mutable)?;
        region.shared_pages = self.shared_pages(&region);
        Ok(region)
    }

    /// Returns the addresses of a region's pages that hold both tracked bytes and variables.
    fn shared_pages(&self, region: &RegionPlan) -> Vec<u64> {
        if region.writers.is_empty() || region.writes_expected {
            return Vec::new();
        }
        let program = &self.programs[region.domain];
        let own_pages = program.sections.iter().find(|section| section.name == OWN_PAGES);
        // In the section of own pages, bytes outside any symbol are padding that nothing writes.
        let may_be_written = |bytes: Range<u64>| {
            let is_in = |symbol: &Symbol| overlap(&(symbol.start..symbol.end), &bytes);
            !own_pages.is_some_and(is_in) || program.symbols.iter().any(is_in)
        };
        let is_shared = |page: &u64| {
            let holes = region.holes.iter();
            let inside = holes.map(|hole| hole.start.max(*page)..hole.end.min(page + PAGE as u64));
            inside.filter(|bytes| !bytes.is_empty()).any(may_be_written)
        };
        pages_of(region.pages()).filter(is_shared).collect()
    }
}

/// Returns `parts` with the unwanted ones made mutable, so that they are not measured.
fn only<'a>(parts: &[Declared<'a>], is_wanted: impl Fn(&Declared) -> bool) -> Vec<Declared<'a>> {
    let kind = |part: &Declared| if is_wanted(part) { part.kind } else { Kind::Mutable };
    parts.iter().map(|part| Declared { kind: kind(part), ..part.clone() }).collect()
}
