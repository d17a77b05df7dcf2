//! The targets among a program's data: the pages that have its declared symbols and its constants.

use std::ops::Range;

use anyhow::{Result, bail};
use hydra_files::Symbol;
use hydra_protocol::PAGE;

use super::parts::{self, Declared, Kind};
use super::target::{Context, Target, UNLOCKED, in_program, needs_locks};
use crate::elf::pages_of;
use crate::ranges::overlap;

/// The section that `HYDRA_OWN_PAGE` of `hydra_app.h` puts a symbol in.
const OWN_PAGES: &str = ".data.hydra_own_page";

impl<'a> Context<'_, 'a> {
    /// A target for each run of data pages with tracked parts, each run with other declared parts,
    /// and each run with nothing but constants.
    ///
    /// A region has one record of writes, so tracked parts and parts whose writes are expected are
    /// never in one region. Where they share a page, each region has the other's bytes as a hole.
    pub fn data(&self, domain: usize) -> Result<Vec<Target<'a>>> {
        let all = parts::of(self.system.element(domain), &self.programs[domain])?;
        let can_lock = self.writer(self.system.element(domain), 0).is_ok();
        let is_untracked = |part: &Declared| can_lock && part.writes_expected;
        let tracked = self.pages_with(domain, &only(&all, |p| !p.by_default && !is_untracked(p)));
        let untracked = self.pages_with(domain, &only(&all, is_untracked));
        let is_in = |pages: &[u64], page: u64| pages.binary_search(&page).is_ok();
        let mut constants = self.pages_with(domain, &all);
        constants.retain(|page| !is_in(&tracked, *page) && !is_in(&untracked, *page));

        let mut targets = Vec::new();
        for pages in parts::runs_of_pages(&tracked) {
            targets.push(self.declared_data(domain, pages, &only(&all, |p| !is_untracked(p)))?);
        }
        for pages in parts::runs_of_pages(&untracked) {
            let own = only(&all, |part| part.by_default || is_untracked(part));
            let mut target = self.declared_data(domain, pages.clone(), &own)?;
            // A page is locked through one region only, and attest reads the other in full each time.
            if pages_of(pages).any(|page| is_in(&tracked, page)) {
                target.writers.clear();
                target.unlocked = true;
            }
            targets.push(target);
        }
        // Locks cost the domain time, so only what is declared gets them.
        for pages in parts::runs_of_pages(&constants) {
            let target = in_program(domain, "constants", pages);
            let target = Target { by_default: true, unlocked: true, ..target };
            targets.push(self.with_parts(target, &all, Kind::Mutable)?);
        }
        Ok(targets)
    }

    /// The data pages that have measured bytes of these parts, in order.
    fn pages_with(&self, domain: usize, parts: &[Declared]) -> Vec<u64> {
        let data = parts::runs_of_pages(&self.programs[domain].data).into_iter();
        let measured = data.flat_map(|run| parts::runs(parts, run, Kind::Mutable, false));
        let mut pages = Vec::from_iter(measured.flat_map(pages_of));
        pages.dedup();
        pages
    }

    /// The target for some pages with declared parts. It is locked if the domain allows that.
    fn declared_data(
        &self,
        domain: usize,
        pages: Range<u64>,
        parts: &[Declared],
    ) -> Result<Target<'a>> {
        let mut target = in_program(domain, "data", pages.clone());
        let mut declared = parts.iter().filter(|part| {
            !part.by_default && part.kind != Kind::Mutable && overlap(&part.addresses, &pages)
        });
        let writer = self.writer(self.system.element(domain), pages.start);
        match (writer, declared.find(|part| needs_locks(part.element))) {
            (Ok(writer), _) => target.writers.push(writer),
            (Err(why), Some(part)) => {
                bail!(part.element.error(format!("its page cannot be locked: {why}; {UNLOCKED}")))
            }
            (Err(_), None) => target.unlocked = true,
        }
        let mut target = self.with_parts(target, parts, Kind::Mutable)?;
        target.shared_pages = self.shared_pages(&target);
        Ok(target)
    }

    /// The addresses of a target's pages that hold both tracked bytes and variables.
    fn shared_pages(&self, target: &Target) -> Vec<u64> {
        if target.writers.is_empty() || target.writes_expected {
            return Vec::new();
        }
        let program = &self.programs[target.domain];
        let own_pages = program.sections.iter().find(|section| section.name == OWN_PAGES);
        // In that section, the bytes that lie in no symbol are the padding that fills the page.
        let may_be_written = |bytes: Range<u64>| {
            let is_in = |symbol: &Symbol| overlap(&(symbol.start..symbol.end), &bytes);
            !own_pages.is_some_and(is_in) || program.symbols.iter().any(is_in)
        };
        let is_shared = |page: &u64| {
            let holes = target.holes.iter();
            let inside = holes.map(|hole| hole.start.max(*page)..hole.end.min(page + PAGE as u64));
            inside.filter(|bytes| !bytes.is_empty()).any(may_be_written)
        };
        pages_of(target.pages()).filter(is_shared).collect()
    }
}

/// The same parts, with those that are not wanted made mutable, so that they are not measured.
fn only<'a>(parts: &[Declared<'a>], is_wanted: impl Fn(&Declared) -> bool) -> Vec<Declared<'a>> {
    let kind = |part: &Declared| if is_wanted(part) { part.kind } else { Kind::Mutable };
    parts.iter().map(|part| Declared { kind: kind(part), ..part.clone() }).collect()
}
