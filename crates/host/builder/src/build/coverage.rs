//! Names all that an image does not measure, and what of that can be run.

use std::collections::BTreeSet;

use anyhow::Result;
use hydra_files::{Coverage, Symbol, Unmeasured};

use super::crash_plan::EXPECTED_FAULTS;
use super::editor::Editor;
use super::parts::{self, Kind};
use crate::board::{Board, LINK};
use crate::description::Element;
use crate::elf::pages_of;
use crate::ranges::overlap;

/// The lists as they grow.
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

    /// A verifier of the first release knows only the one list, so that must say it too.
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
        for guest in self.system.root.descendants().filter(|element| element.is("virtual_machine"))
        {
            let name = guest.text("name")?;
            gaps.add(name, "everything");
            let code = self.unmeasured_regions(guest).into_iter().filter(|(_, can_run)| *can_run);
            code.for_each(|(region, _)| gaps.add_code(name, region));
        }
        if self
            .system
            .root
            .descendants()
            .any(|element| element.is("hydra:device") && element.name() == LINK)
        {
            gaps.add("Linux", "everything");
        }
        for (number, target) in self.plan.targets.iter().enumerate() {
            gaps.coverage.unlocked.extend(target.unlocked.then_some(number));
            gaps.coverage.by_default.extend(target.by_default.then_some(number));
            for map in target.memory.into_iter().flat_map(|region| self.system.maps_of(region)) {
                let pd = map.parent().name();
                if pd != self.system.name(target.domain) {
                    gaps.coverage.shared.entry(pd.into()).or_default().insert(number);
                }
            }
        }
        gaps.coverage.trusted_for_dma = self.trusted_for_dma(board);
        Ok((gaps.unmeasured, gaps.coverage))
    }

    /// The audit lets only trusted domains drive or steer DMA. Any of the user's may do so, while
    /// HYDRA's own do only if they are given a device that can.
    fn trusted_for_dma(&self, board: &Board) -> BTreeSet<String> {
        let services = self.plan.recovery.iter().map(|recovery| recovery.domain);
        let services = services.chain(self.plan.vault.iter().map(|vault| vault.domain));
        let services = services.chain(self.plan.replicas.iter().map(|replicas| replicas.voter));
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
        let own = || self.plan.targets.iter().filter(|t| t.domain == domain && t.memory.is_none());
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
        if element.is_set(EXPECTED_FAULTS) {
            gaps.opt_out(name, "crashes");
        }
        let is_declared = |section: &&Symbol| {
            let covers = |part: &parts::Declared| part.addresses == (section.start..section.end);
            parts.iter().any(|part| !part.by_default && (part.name == section.name || covers(part)))
        };
        let found_no_room =
            |section: &&Symbol| own().all(|t| !overlap(&t.pages(), &(section.start..section.end)));
        let sections =
            program.constants.iter().filter(found_no_room).chain(&program.possible_settings);
        sections
            .filter(|section| !is_declared(section))
            .for_each(|section| gaps.add(name, &section.name));

        for (region, can_run) in self.unmeasured_regions(element) {
            if can_run {
                gaps.add_code(name, region);
            } else {
                gaps.add(name, region);
                gaps.coverage.unmeasured_regions.insert(region.into());
            }
        }
        let has_some = own().any(|target| target.is_writable() && !target.by_default);
        let data = if has_some { "other data" } else { "data" };
        match program.has_writable_code() {
            true => gaps.add_code(name, data),
            false => gaps.add(name, data),
        }
        gaps.add(name, "stack");
        Ok(())
    }

    /// Each region that a domain or a guest maps and no target covers, and whether it can run that.
    fn unmeasured_regions<'e>(&self, owner: Element<'e>) -> Vec<(&'e str, bool)> {
        let mut regions = Vec::new();
        for region in owner.children("map").filter_map(|map| map.get("mr")) {
            let can_run =
                owner.children("map").any(|m| m.get("mr") == Some(region) && m.is_executable());
            let is_measured = self.plan.targets.iter().any(|target| target.memory == Some(region));
            if !is_measured && !regions.contains(&(region, can_run)) {
                regions.push((region, can_run));
            }
        }
        regions
    }
}
