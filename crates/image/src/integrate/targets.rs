//! Declares what is attestable, and picks the domains that become the fault handler's children.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use hydra_protocol::PAGE;

use super::Job;
use super::draft::{Draft, escaped};
use super::wishes::{Name, Target};
use crate::Program;
use crate::plan::find;
use crate::system::{Domain, Element};

/// Constants that Microkit's linker script puts among the data.
const CONSTANT_SECTIONS: [&str; 4] = [".init_array", ".data.rel.ro", ".got", ".got.plt"];

#[derive(Clone, Copy, PartialEq)]
enum Thing {
    Region,
    Section,
    Symbol,
}

impl<'a> Job<'a> {
    /// Returns the children, in the order of the description.
    pub(super) fn declare_targets(&'a self, draft: &mut Draft) -> Result<Vec<Element<'a>>> {
        let mut targets = Vec::new();
        for (name, target) in &self.wishes.attest {
            let (domain, element) = self.domain(name).map(|domain| (domain, domain.element))?;
            if let Some(parent) = element.parent().get("name") {
                bail!(element.error(format!(
                    "{name} is a child of {parent}, and a target must be the fault handler's; \
                     move it to the top level, or take it out at {}",
                    self.wishes.place(name)
                )));
            }
            if let Some(machine) = element.children("virtual_machine").next() {
                bail!(machine.error(format!(
                    "a guest's writes cannot be locked, so {name} cannot be a target; take it out at {}",
                    self.wishes.place(name)
                )));
            }
            targets.push((domain, name, target, self.resolve(domain, target)?));
        }

        // A region is declared once: by whoever names it, or else by its first target.
        let named = targets
            .iter()
            .flat_map(|(.., things)| things)
            .filter(|(thing, ..)| *thing == Thing::Region);
        let mut taken: BTreeSet<&str> = named.map(|(_, name, ..)| *name).collect();
        let mut children = Vec::new();
        for (domain, name, target, things) in &targets {
            children.push(domain.element.node);
            self.declare_defaults(domain, name, things, &mut taken, draft)?;
            if target.restart {
                draft.append(domain.element, "<hydra:restart/>".into(), self.wishes.place(name));
                draft.tell(domain.element, "is restarted after a crash");
            }
            for (thing, name, kind, place) in things {
                let name = *name;
                let xml = match (thing, *kind) {
                    (Thing::Section, _) => {
                        format!(r#"<hydra:part section="{}" kind="{kind}"/>"#, escaped(name))
                    }
                    (Thing::Symbol, _) => {
                        format!(r#"<hydra:part symbol="{}" kind="{kind}"/>"#, escaped(name))
                    }
                    (Thing::Region, "mutable") => continue,
                    (Thing::Region, _) => {
                        let writers = self.system.maps_of(name).filter(|map| map.is_writable());
                        children.extend(writers.map(|map| map.parent().node));
                        if *kind == "per-device" {
                            self.put_in_image(name, draft)?;
                        }
                        format!(
                            r#"<hydra:attestable name="{0}" mr="{0}" kind="{kind}"/>"#,
                            escaped(name)
                        )
                    }
                };
                draft.append(domain.element, xml, place.clone());
            }
        }
        Ok(self
            .system
            .root
            .children("protection_domain")
            .filter(|e| children.contains(&e.node))
            .collect())
    }

    pub(super) fn program(&self, domain: &Domain) -> Result<Program> {
        Program::load(&find(&self.search_path, domain.program, domain.element)?)
    }

    /// What each name means, with its kind and its place.
    fn resolve<'w>(&self, domain: &Domain, target: &'w Target) -> Result<Vec<Named<'w>>> {
        let program = self.program(domain)?;
        let resolve = |(written, kind): (&'w Name, &'static str)| {
            let text = written.get_ref().trim();
            let prefixes = [
                ("region:", Thing::Region),
                ("section:", Thing::Section),
                ("symbol:", Thing::Symbol),
            ];
            let forced = prefixes
                .iter()
                .find_map(|(prefix, thing)| Some((text.strip_prefix(prefix)?, *thing)));
            let name = forced.map_or(text, |(name, _)| name);
            let found = [
                (
                    Thing::Region,
                    domain.element.children("map").any(|map| map.get("mr") == Some(name)),
                ),
                (Thing::Section, program.sections.iter().any(|section| section.name == name)),
                (Thing::Symbol, program.symbol(name).is_ok()),
            ];
            let mut found = found
                .into_iter()
                .filter(|(thing, is)| *is && forced.is_none_or(|(_, f)| f == *thing));
            match (found.next(), found.next()) {
                (Some((thing, _)), None) => Ok((thing, name, kind, self.wishes.place(written))),
                (None, _) => Err(self.wishes.error(written, format!(
                    "{} has no region, section or symbol {name}; check its <map>s, and `readelf -sSW {}`",
                    domain.name, domain.program
                ))),
                _ => Err(self.wishes.error(written, format!("{name} could mean two things; put region:, section: or symbol: before it"))),
            }
        };
        target.named().map(resolve).collect()
    }

    /// Code and constants are fixed, unless they are named.
    fn declare_defaults(
        &self,
        domain: &Domain<'a>,
        name: &Name,
        named: &[Named],
        taken: &mut BTreeSet<&'a str>,
        draft: &mut Draft,
    ) -> Result<()> {
        let mut declare = |xml: String| draft.append(domain.element, xml, self.wishes.place(name));
        declare(r#"<hydra:attestable name="code" elf="code"/>"#.into());
        // A passive domain's data cannot be locked.
        if domain.element.get("passive") != Some("true") {
            let sections = self.program(domain)?.sections;
            let constants =
                sections.iter().filter(|section| CONSTANT_SECTIONS.contains(&&*section.name));
            for section in
                constants.filter(|section| named.iter().all(|(_, name, ..)| *name != section.name))
            {
                declare(format!(r#"<hydra:part section="{}"/>"#, section.name));
            }
        }
        for region in domain.element.children("map").filter_map(|map| map.get("mr")) {
            let is_filled = self
                .system
                .region(region)
                .is_some_and(|r| r.get("prefill_path").is_some() && r.get("phys_addr").is_none());
            let is_plain = |e: Element| e.get("region_paddr") != Some(region);
            let is_constant = self
                .system
                .maps_of(region)
                .all(|map| !map.is_writable() && map.get("cached") != Some("false"));
            if is_filled
                && is_constant
                && self.system.root.descendants().all(is_plain)
                && taken.insert(region)
            {
                declare(format!(r#"<hydra:attestable name="{0}" mr="{0}"/>"#, escaped(region)));
            }
        }
        Ok(())
    }

    /// The loader can overwrite only small pages that stand in the image.
    fn put_in_image(&self, name: &str, draft: &mut Draft) -> Result<()> {
        let Some(region) = self.system.region(name) else { return Ok(()) };
        if region.number_or("page_size", 0)? != PAGE as u64 {
            draft.set(region, "page_size", PAGE);
            draft.tell(region, "gets 4 KiB pages, so that each device's bytes can be put in");
        }
        if region.get("prefill_path").is_none() {
            let size = region.number("size")?;
            ensure!(
                size <= 64 << 20,
                region.error("a per-device region has at most 64 MiB; split it")
            );
            let file = format!("hydra_zeros_{size}.bin");
            std::fs::write(self.scratch.join(&file), vec![0; size as usize])?;
            draft.set(region, "prefill_path", file);
        }
        Ok(())
    }
}

/// A thing, its name, its kind, and the line that says so.
type Named<'w> = (Thing, &'w str, &'static str, String);
