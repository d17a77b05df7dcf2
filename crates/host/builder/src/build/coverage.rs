//! Lists what an image does not measure, so that every verdict can name it.

use std::collections::BTreeSet;

use anyhow::Result;
use hydra_files::{Coverage, Symbol, Unmeasured};

use super::crash_plan::EXPECTED_FAULTS;
use super::editor::Editor;
use super::live_plan::LIVE_STATE;
use super::parts::{self, Kind};
use crate::board::{Board, LINK};
use crate::description::Element;
use crate::ranges::{overlap, pages_of};

/// The lists of what is left out, while they are being collected.
#[derive(Default)]
struct Gaps {
    unmeasured: Vec<Unmeasured>,
    coverage: Coverage,
}

impl Gaps {
    fn add(&mut self, pd: &str, what: &str) {
        self.unmeasured.push(Unmeasured { pd: pd.into(), what: what.into() });
    }

    /// Notes a check that the user has opted out of.
    fn opt_out(&mut self, pd: &str, what: &str) {
        self.add(pd, what);
        self.coverage.opted_out.push(Unmeasured { pd: pd.into(), what: what.into() });
    }

    /// Notes unmeasured code. It goes into `unmeasured` too, because a verifier of release 0.1.0
    /// reads only that list.
    fn add_code(&mut self, pd: &str, what: &str) {
        self.add(pd, &format!("{what} (executable)"));
        self.coverage.unmeasured_code.push(Unmeasured { pd: pd.into(), what: what.into() });
    }
}

impl Editor<'_> {
    pub fn coverage(&self, board: &Board) -> Result<(Vec<Unmeasured>, Coverage)> {
        let mut gaps = Gaps::default();
        gaps.coverage.has_crash_log = true;
        for domain in 0..self.plan.programs.len() {
            self.gaps_in_domain(domain, &mut gaps)?;
        }
        for guest in self.system.all("virtual_machine") {
            let name = guest.text("name")?;
            gaps.add(name, "everything");
            let code = self.unmeasured_memory(guest).into_iter().filter(|(_, can_run)| *can_run);
            code.for_each(|(memory, _)| gaps.add_code(name, memory));
        }
        if self.system.all("hydra:device").any(|device| device.name() == LINK) {
            gaps.add("Linux", "everything");
        }
        for (number, region) in self.plan.regions.iter().enumerate() {
            gaps.coverage.unlocked.extend(region.unlocked.then_some(number));
            gaps.coverage.by_default.extend(region.by_default.then_some(number));
            for map in region.memory.into_iter().flat_map(|memory| self.system.maps_of(memory)) {
                let pd = map.parent().name();
                if pd != self.system.name(region.domain) {
                    gaps.coverage.shared.entry(pd.into()).or_default().insert(number);
                }
            }
        }
        gaps.coverage.trusted_for_dma = self.trusted_for_dma(board);
        Ok((gaps.unmeasured, gaps.coverage))
    }

    /// Returns the domains that may drive or steer DMA. Any trusted domain of the user's may do so,
    /// but one of HYDRA's only if it is given a device that can do DMA.
    fn trusted_for_dma(&self, board: &Board) -> BTreeSet<String> {
        let services = self.plan.recovery.iter().map(|recovery| recovery.domain);
        let services = services.chain(self.plan.vault.iter().map(|vault| vault.domain));
        let services = services.chain(self.plan.replicas.iter().map(|replicas| replicas.voter));
        let services = services.chain(self.plan.live.iter().map(|live| live.domain));
        let services = Vec::from_iter(services.map(|domain| self.system.name(domain)));
        let can_do_dma = |device: Element| {
            board.devices.get(device.name()).is_some_and(|own| own.dma || own.memory.is_some())
        };
        let may_do_dma = |domain: &Element| {
            let mut devices = domain.children("hydra:device").peekable();
            let is_hydras = devices.peek().is_some() || services.contains(&domain.name());
            domain.is_set("hydra:driver") || !is_hydras || devices.any(can_do_dma)
        };
        let all = self.system.root.descendants().filter(|domain| {
            domain.is_set("hydra:steers_dma")
                || (domain.is_set("hydra:trusted") && may_do_dma(domain))
        });
        all.map(|domain| domain.name().into()).collect()
    }

    fn gaps_in_domain(&self, domain: usize, gaps: &mut Gaps) -> Result<()> {
        let name = self.system.name(domain);
        let element = self.system.element(domain);
        let program = &self.plan.programs[domain];
        let own = || self.plan.regions.iter().filter(|r| r.domain == domain && r.memory.is_none());
        let parts = parts::of(element, program)?;

        for part in parts.iter().filter(|part| part.kind == Kind::Mutable) {
            match pages_of(part.addresses.clone()).any(|page| program.executable.contains(&page)) {
                true => gaps.add_code(name, part.name),
                false => gaps.add(name, part.name),
            }
        }
        for declaration in
            element.children("hydra:part").chain(element.children("hydra:attestable"))
        {
            let named = ["symbol", "section", "name", "mr", "elf"].map(|key| declaration.get(key));
            if let Some(what) = named.into_iter().flatten().next()
                && parts::is_untracked(declaration)
            {
                gaps.opt_out(name, &format!("writes to {what}"));
            }
        }
        if element.get(LIVE_STATE) == Some("false") {
            gaps.opt_out(name, "live state");
        }
        for rule in element.children("hydra:rule").filter(|rule| rule.get("kind") == Some("ignore"))
        {
            gaps.opt_out(name, &format!("code pointers in {}", rule.text("field")?));
        }
        if element.is_set(EXPECTED_FAULTS) {
            gaps.opt_out(name, "crashes");
        }
        let is_declared = |section: &&Symbol| {
            let covers = |part: &parts::Declared| part.addresses == (section.start..section.end);
            parts.iter().any(|part| !part.by_default && (part.name == section.name || covers(part)))
        };
        let is_left_out = |section: &&Symbol| {
            own().all(|region| !overlap(&region.pages(), &(section.start..section.end)))
        };
        let sections = program.constants.iter().filter(is_left_out);
        for section in sections.chain(&program.possible_settings).filter(|s| !is_declared(s)) {
            gaps.add(name, &section.name);
        }

        for (memory, can_run) in self.unmeasured_memory(element) {
            if can_run {
                gaps.add_code(name, memory);
            } else {
                gaps.add(name, memory);
                gaps.coverage.unmeasured_regions.insert(memory.into());
            }
        }
        let has_some = own().any(|region| region.is_writable() && !region.by_default);
        let data = if has_some { "other data" } else { "data" };
        match program.has_writable_code() {
            true => gaps.add_code(name, data),
            false => gaps.add(name, data),
        }
        gaps.add(name, "stack");
        Ok(())
    }

    /// Returns each unmeasured memory region of a domain or a guest, and whether it is executable.
    fn unmeasured_memory<'e>(&self, owner: Element<'e>) -> Vec<(&'e str, bool)> {
        let mut found = Vec::new();
        for memory in owner.children("map").filter_map(|map| map.get("mr")) {
            let can_run = owner.maps(memory).any(Element::is_executable);
            let is_measured = self.plan.regions.iter().any(|region| region.memory == Some(memory));
            if !is_measured && !found.contains(&(memory, can_run)) {
                found.push((memory, can_run));
            }
        }
        found
    }
}
