//! Lists the attestable regions: first the declared ones, and then all other code and constants.

use anyhow::{Result, ensure};
use hydra_manifest::MAX_SPANS;
use hydra_protocol::MAX_REGIONS;

use super::region_plan::{Planner, RegionPlan};
use super::store_plan::StorePlan;
use crate::description::{Element, System};

/// Returns the regions, and the plans for the children that need store stubs. Declared regions come
/// first, so that what is measured by default changes none of their numbers.
pub fn list<'a>(planner: &Planner<'_, 'a>) -> Result<(Vec<RegionPlan<'a>>, Vec<StorePlan>)> {
    let system = planner.system;
    let mut list = List { system, regions: Vec::new() };
    let mut constants = Vec::new();
    for (index, domain) in system.domains.iter().enumerate() {
        for element in domain.element.children("hydra:attestable") {
            list.add(planner.declared(index, element)?, element)?;
        }
        let (by_default, declared) =
            planner.data(index)?.into_iter().partition::<Vec<_>, _>(|region| region.by_default);
        list.add(declared, domain.element)?;
        constants.extend(by_default);
    }
    if let Some(region) = list.regions.iter().find(|region| region.domain == planner.attest) {
        let element = system.element(region.domain);
        return Err(element.error("attest holds the key, so only its code is measured"));
    }

    for domain in 0..planner.programs.len() {
        let element = system.element(domain);
        if element.children("hydra:attestable").all(|declared| declared.get("elf").is_none()) {
            list.add(by_default(planner.code(domain, "code")?), element)?;
        }
        for memory in element.children("map").filter_map(|map| map.get("mr")) {
            if system.is_constant(memory)
                && system.all("hydra:attestable").all(|e| e.get("mr") != Some(memory))
                && list.regions.iter().all(|region| region.memory != Some(memory))
            {
                list.add(by_default(vec![planner.constant(domain, memory)?]), element)?;
            }
        }
    }
    let stores = planner.stores(&list.regions)?;
    for plan in &stores {
        list.add(vec![planner.stubs_region(plan)], system.element(plan.domain))?;
    }
    // Add the constants among data while there is room. Verdicts name the rest as left out.
    // Attest's constants are never added, because they share their pages with its keys.
    for region in constants.into_iter().filter(|region| region.domain != planner.attest) {
        let holes: usize = list.regions.iter().chain([&region]).map(|r| r.holes.len()).sum();
        if list.regions.len() < MAX_REGIONS && holes <= MAX_SPANS {
            list.add(vec![region], system.root)?;
        }
    }
    Ok((list.regions, stores))
}

fn by_default(regions: Vec<RegionPlan>) -> Vec<RegionPlan> {
    regions.into_iter().map(|region| RegionPlan { by_default: true, ..region }).collect()
}

struct List<'s, 'a> {
    system: &'s System<'a>,
    regions: Vec<RegionPlan<'a>>,
}

impl<'a> List<'_, 'a> {
    fn add(&mut self, new: Vec<RegionPlan<'a>>, element: Element) -> Result<()> {
        let mut given = element.get("name").filter(|_| element.is("hydra:attestable"));
        for mut region in new {
            let problem = "with each piece of every domain's code, there are over 128 attestable \
                           regions; declare fewer, merge domains, or link them with Microkit's script";
            ensure!(self.regions.len() < MAX_REGIONS, element.error(problem));
            let is_new = self.regions.iter().all(|old| old.memory != region.memory);
            let problem = "this region is attestable already, and is locked in all its writers";
            ensure!(region.memory.is_none() || is_new, element.error(problem));
            let own = || self.regions.iter().filter(|old| old.domain == region.domain);
            let is_taken = |name: &str| own().any(|old| old.name == name);
            // Only the first piece of a program gets the declared name. The others get a number
            // too.
            if given.take_if(|name| *name == region.name).is_some() {
                let problem = format!("this domain already has a region named {}", region.name);
                ensure!(!is_taken(&region.name), element.error(problem));
            } else {
                let declared = || self.system.element(region.domain).children("hydra:attestable");
                let is_free = |name: &String| {
                    !is_taken(name) && declared().all(|e| e.get("name") != Some(name))
                };
                let numbered = (2..).map(|number| format!("{}{number}", region.name));
                let name = [region.name.clone()].into_iter().chain(numbered).find(is_free);
                region.name = name.expect("the numbers never end");
            }
            self.regions.push(region);
        }
        Ok(())
    }
}
