//! The list of attestable regions: first the declared ones, and then all other code and constants.

use anyhow::{Result, ensure};
use hydra_manifest::MAX_SPANS;
use hydra_protocol::MAX_REGIONS;

use super::store_plan::StorePlan;
use super::target::{Context, Target};
use crate::description::{Element, System};

/// Declared regions come first, so that what is measured by default changes none of their numbers.
/// Also returns the plans for the children that have stubs among those regions.
pub fn list<'a>(context: &Context<'_, 'a>) -> Result<(Vec<Target<'a>>, Vec<StorePlan>)> {
    let system = context.system;
    let mut list = List { system, targets: Vec::new() };
    let mut constants = Vec::new();
    for (index, domain) in system.domains.iter().enumerate() {
        for element in domain.element.children("hydra:attestable") {
            list.add(context.declared(index, element)?, element)?;
        }
        let (by_default, declared) =
            context.data(index)?.into_iter().partition::<Vec<_>, _>(|target| target.by_default);
        list.add(declared, domain.element)?;
        constants.extend(by_default);
    }
    if let Some(target) = list.targets.iter().find(|target| target.domain == context.attest) {
        let element = system.element(target.domain);
        return Err(element.error("attest holds the key, so only its code is measured"));
    }

    for domain in 0..context.programs.len() {
        let element = system.element(domain);
        if element.children("hydra:attestable").all(|declared| declared.get("elf").is_none()) {
            list.add(by_default(context.code(domain, "code")?), element)?;
        }
        for region in element.children("map").filter_map(|map| map.get("mr")) {
            let is_declared = |e: Element| e.is("hydra:attestable") && e.get("mr") == Some(region);
            if system.is_constant(region)
                && !system.root.descendants().any(is_declared)
                && list.targets.iter().all(|target| target.memory != Some(region))
            {
                list.add(by_default([context.constant(domain, region)?]), element)?;
            }
        }
    }
    let stores = context.stores(&list.targets)?;
    for plan in &stores {
        list.add([context.stubs_target(plan)], system.element(plan.domain))?;
    }
    // What finds no room is named as left out. Attest's constants share their pages with its keys.
    for target in constants.into_iter().filter(|target| target.domain != context.attest) {
        let holes: usize = list.targets.iter().chain([&target]).map(|t| t.holes.len()).sum();
        if list.targets.len() < MAX_REGIONS && holes <= MAX_SPANS {
            list.add([target], system.root)?;
        }
    }
    Ok((list.targets, stores))
}

fn by_default<'a>(
    targets: impl IntoIterator<Item = Target<'a>>,
) -> impl Iterator<Item = Target<'a>> {
    targets.into_iter().map(|target| Target { by_default: true, ..target })
}

struct List<'s, 'a> {
    system: &'s System<'a>,
    targets: Vec<Target<'a>>,
}

impl<'a> List<'_, 'a> {
    fn add(&mut self, new: impl IntoIterator<Item = Target<'a>>, element: Element) -> Result<()> {
        let mut given = element.get("name").filter(|_| element.is("hydra:attestable"));
        for mut target in new {
            ensure!(
                self.targets.len() < MAX_REGIONS,
                element.error(
                    "with each piece of every domain's code, there are over 128 attestable regions; \
                     declare fewer, merge domains, or link them with Microkit's script"
                )
            );
            ensure!(
                target.memory.is_none()
                    || self.targets.iter().all(|old| old.memory != target.memory),
                element
                    .error("this region is attestable already, and is locked in all its writers")
            );
            let own = || self.targets.iter().filter(|old| old.domain == target.domain);
            let is_taken = |name: &str| own().any(|old| old.name == name);
            // Of a program's pieces, only the first gets the very name that was given.
            if given.take_if(|name| *name == target.name).is_some() {
                let problem = format!("this domain already has a region named {}", target.name);
                ensure!(!is_taken(&target.name), element.error(problem));
            } else {
                let declared = || self.system.element(target.domain).children("hydra:attestable");
                let is_free = |name: &String| {
                    !is_taken(name) && declared().all(|e| e.get("name") != Some(name))
                };
                let numbered = (2..).map(|number| format!("{}{number}", target.name));
                let name = [target.name.clone()].into_iter().chain(numbered).find(is_free);
                target.name = name.expect("the numbers never end");
            }
            self.targets.push(target);
        }
        Ok(())
    }
}
