//! Declares the memory that `attest.toml` names as attestable, and picks the domains that become
//! the fault handler's children. Also declares the vault's clients and the domains that report
//! their health.

use anyhow::{Result, ensure};

use super::application::Application;
use super::config::{DomainTable, ERASABLE, Name, attributes, means};
use super::draft::Draft;
use super::schedule::Schedule;
use crate::description::{Element, escaped};

/// What a name in a list can stand for.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Region,
    Section,
    Symbol,
}

impl Memory {
    /// Returns the XML attribute that names memory of this sort.
    fn attribute(self) -> &'static str {
        match self {
            Self::Region => "mr",
            Self::Section => "section",
            Self::Symbol => "symbol",
        }
    }
}

/// An entry of a list in an `[attest.DOMAIN]` table.
struct Entry<'c> {
    memory: Memory,
    name: &'c str,
    /// The name as it stands in the file.
    written: &'c str,
    /// The list's name.
    kind: &'static str,
    /// The entry's file and line.
    place: String,
}

impl<'a> Application<'a> {
    /// Declares what each `[attest.DOMAIN]` table names. Returns the domains that become the fault
    /// handler's children, in the order of the description.
    pub(super) fn declare_attestable(
        &self,
        draft: &mut Draft,
        schedule: &Schedule,
    ) -> Result<Vec<Element<'a>>> {
        // The fault handler can adopt only a domain without a parent, in its own part of the domain
        // schedule. A replicated domain gets its voter as its parent.
        let can_adopt = |domain: Element| {
            domain.is("protection_domain")
                && domain.parent().is("system")
                && domain.get("domain") == schedule.partition
                && self.copies_of(domain).is_none()
        };
        let mut children = Vec::new();
        for (name, table) in &self.config.attest {
            let domain = self.domain(name)?;
            let place = self.config.place(name);
            let element = self.system.element(domain);
            children.extend(can_adopt(element).then_some(element.node));
            draft.append(element, r#"<hydra:attestable elf="code"/>"#.into(), place.clone());
            if table.restart {
                let can_restart = can_adopt(element) && !element.is_set("passive");
                let problem = "HYDRA cannot restart a domain that is passive, has a parent, or \
                               lies in another part of the schedule; take `restart` out";
                let is_replicated = self.copies_of(element).is_some();
                // `build` refuses to restart a replicated domain, with advice of its own.
                ensure!(can_restart || is_replicated, self.config.error(name, problem));
                draft.append(element, "<hydra:restart/>".into(), place);
                draft.note(element, "is restarted after a crash");
            }
            let entries = self.resolve(domain, table)?;
            let untracked = self.untracked(table, &entries)?;
            for Entry { memory, name, kind, place, .. } in entries {
                let text = escaped(name);
                let writes =
                    if untracked.contains(&(memory, name)) { r#" writes="expected""# } else { "" };
                let named = format!(r#"{}="{text}""#, memory.attribute());
                if kind == ERASABLE {
                    draft.append(element, format!("<hydra:erasable {named}/>"), place);
                    continue;
                }
                let start = match memory {
                    Memory::Region => format!(r#"hydra:attestable name="{text}""#),
                    Memory::Section | Memory::Symbol => "hydra:part".into(),
                };
                let xml = format!(r#"<{start} {named} kind="{kind}"{writes} locks="optional"/>"#);
                draft.append(element, xml, place);
                if memory == Memory::Region && kind != "mutable" {
                    let maps = self.system.all("map").filter(|map| map.get("mr") == Some(name));
                    let writers: Vec<_> =
                        maps.filter(|map| map.is_writable()).map(Element::parent).collect();
                    if writers.iter().all(|writer| can_adopt(*writer)) {
                        children.extend(writers.iter().map(|writer| writer.node));
                    }
                }
                if memory == Memory::Region && kind == "per-device" {
                    self.put_in_image(name, draft)?;
                }
            }
        }
        let top_level = self.system.root.children("protection_domain");
        Ok(top_level.filter(|domain| children.contains(&domain.node)).collect())
    }

    /// Returns the entries that `untracked` names. Each must be measured, or the opt-out would mean
    /// nothing.
    fn untracked<'c>(
        &self,
        table: &DomainTable,
        entries: &[Entry<'c>],
    ) -> Result<Vec<(Memory, &'c str)>> {
        let find = |name: &Name| {
            let mut measured =
                entries.iter().filter(|entry| !["mutable", ERASABLE].contains(&entry.kind));
            let entry =
                measured.find(|entry| means(name, entry.written.trim()) || means(name, entry.name));
            let problem = format!("{name} is not measured; list it as `fixed` or `per-device` too");
            let entry = entry.ok_or_else(|| self.config.error(name, problem))?;
            Ok((entry.memory, entry.name))
        };
        table.untracked.iter().map(find).collect()
    }

    /// Declares the domains that must report their health in a trial.
    pub(super) fn declare_reporters(&self, draft: &mut Draft) -> Result<()> {
        let recovery = self.config.recovery();
        for name in &recovery.health_reports {
            let problem = "only a trial waits for reports of health; add `update = true`";
            ensure!(recovery.update, self.config.error(name, problem));
            let domain = self.system.element(self.domain(name)?);
            draft.append(domain, "<hydra:reports_health/>".into(), self.config.place(name));
            draft.note(domain, "must report its health before a trial is kept");
        }
        Ok(())
    }

    pub(super) fn declare_clients(&self, draft: &mut Draft) -> Result<()> {
        for (name, client) in self.config.vault.iter().flat_map(|vault| &vault.get_ref().clients) {
            let domain = self.system.element(self.domain(name)?);
            let quota = attributes([("items", client.items), ("bytes", client.bytes)]);
            let clean = attributes([("clean", client.clean)]);
            let element = format!("<hydra:vault_client{quota}{clean}/>");
            draft.append(domain, element, self.config.place(name));
            draft.note(domain, "gets a mailbox at the vault, and a channel to it");
        }
        Ok(())
    }

    /// Returns whether a memory region is measured, by default or because the file names it.
    pub(super) fn is_measured(&self, region: &'a str) -> bool {
        let tables = self.config.attest.iter();
        let entries = tables.flat_map(|(name, table)| self.resolve(self.domain(name)?, table));
        let kinds = entries.flatten().filter(|entry| {
            (entry.memory, entry.name) == (Memory::Region, region) && entry.kind != ERASABLE
        });
        let kinds: Vec<_> = kinds.map(|entry| entry.kind).collect();
        let has_domain =
            self.system.maps_of(region).any(|map| map.parent().is("protection_domain"));
        kinds.iter().any(|kind| *kind != "mutable")
            || (kinds.is_empty() && has_domain && self.system.is_constant(region))
    }

    /// Looks up what each name in a table stands for in the domain.
    fn resolve<'c>(&self, domain: usize, table: &'c DomainTable) -> Result<Vec<Entry<'c>>> {
        let element = self.system.element(domain);
        let program = &self.programs[domain];
        let has = |memory: Memory, name: &str| match memory {
            Memory::Region => element.maps(name).next().is_some(),
            Memory::Section => program.sections.iter().any(|section| section.name == name),
            Memory::Symbol => program.symbol(name).is_ok(),
        };
        let resolve = |(written, kind): (&'c Name, &'static str)| {
            let prefixes = [
                ("region:", Memory::Region),
                ("section:", Memory::Section),
                ("symbol:", Memory::Symbol),
            ];
            let meanings = |text: &'c str| {
                let named = prefixes
                    .map(|(prefix, memory)| (memory, text.strip_prefix(prefix).unwrap_or(text)));
                Vec::from_iter(named.into_iter().filter(|(memory, name)| has(*memory, name)))
            };
            let exact = Some(meanings(written.get_ref())).filter(|found| !found.is_empty());
            let problem = match exact.unwrap_or_else(|| meanings(written.get_ref().trim()))[..] {
                [(memory, name)] => {
                    let place = self.config.place(written);
                    return Ok(Entry { memory, name, written: written.get_ref(), kind, place });
                }
                [] => {
                    let image = self.system.domains[domain].image;
                    let file = image.get("path_for_symbols").map_or(image.text("path"), Ok)?;
                    let fix = format!("check its <map>s, and `readelf -sSW {file}`");
                    format!("{} has no region, section or symbol {written}; {fix}", element.name())
                }
                _ => format!(
                    "{written} could mean two things; put region:, section: or symbol: before it"
                ),
            };
            Err(self.config.error(written, problem))
        };
        table.named().map(resolve).collect()
    }

    /// Gives a per-device memory region small pages and a prefill, since the loader can overwrite
    /// only small pages whose bytes are stored in the image.
    fn put_in_image(&self, name: &str, draft: &mut Draft) -> Result<()> {
        let Some(region) = self.system.region(name) else { return Ok(()) };
        draft.use_small_pages(region, "each device's bytes can be put in")?;
        if region.get("prefill_path").is_none() {
            let size = region.number("size")?;
            let problem = "a per-device region has at most 64 MiB; split it";
            ensure!(size <= 64 << 20, region.error(problem));
            let file =
                draft.add_file(format!("hydra_zeros_{size}.bin"), &vec![0; size as usize])?;
            draft.set(region, "prefill_path", file);
        }
        Ok(())
    }
}
