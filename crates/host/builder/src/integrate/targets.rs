//! Declares what the file names as attestable, and picks the domains that become the fault
//! handler's children. Code and constants need no declaration.

use anyhow::{Result, bail, ensure};

use super::config::{ERASABLE, Name, Target, attributes, means};
use super::draft::Draft;
use super::job::Job;
use super::schedule::Schedule;
use crate::description::{Element, escaped};

/// What a name in a list can stand for.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Region,
    Section,
    Symbol,
}

/// An entry of a list.
struct Entry<'c> {
    memory: Memory,
    name: &'c str,
    /// The name as it stands in the file.
    written: &'c str,
    /// The list's name.
    kind: &'static str,
    /// Its file and line.
    place: String,
}

impl<'a> Job<'a> {
    /// Returns the children, in the order of the description.
    pub(super) fn declare_targets(
        &self,
        draft: &mut Draft,
        schedule: &Schedule,
    ) -> Result<Vec<Element<'a>>> {
        // A domain has one parent, which must be able to run while it waits.
        let can_adopt = |domain: Element| {
            domain.is("protection_domain")
                && domain.parent().is("system")
                && domain.get("domain") == schedule.partition
                && self.copies_of(domain).is_none()
        };
        let mut children = Vec::new();
        for (name, target) in &self.config.attest {
            let domain = self.domain(name)?;
            let place = self.config.place(name);
            let element = self.system.element(domain);
            children.extend(can_adopt(element).then_some(element.node));
            draft.append(element, r#"<hydra:attestable elf="code"/>"#.into(), place.clone());
            if target.restart {
                ensure!(
                    self.copies_of(element).is_some() || can_adopt(element) && !element.is_set("passive"),
                    self.config.error(name, "HYDRA cannot restart a domain that is passive, has a parent, or lies in another part of the schedule; take `restart` out")
                );
                draft.append(element, "<hydra:restart/>".into(), place);
                draft.tell(element, "is restarted after a crash");
            }
            let entries = self.resolve(domain, target)?;
            let untracked = self.untracked(target, &entries)?;
            for Entry { memory, name, kind, place, .. } in entries {
                let text = escaped(name);
                let writes =
                    if untracked.contains(&(memory, name)) { r#" writes="expected""# } else { "" };
                if kind == ERASABLE {
                    let attribute = match memory {
                        Memory::Section => "section",
                        Memory::Symbol => "symbol",
                        Memory::Region => "mr",
                    };
                    draft.append(
                        element,
                        format!(r#"<hydra:erasable {attribute}="{text}"/>"#),
                        place,
                    );
                    continue;
                }
                let start = match memory {
                    Memory::Section => format!(r#"hydra:part section="{text}""#),
                    Memory::Symbol => format!(r#"hydra:part symbol="{text}""#),
                    Memory::Region => format!(r#"hydra:attestable name="{text}" mr="{text}""#),
                };
                draft.append(
                    element,
                    format!(r#"<{start} kind="{kind}"{writes} locks="optional"/>"#),
                    place,
                );
                if memory == Memory::Region && kind != "mutable" {
                    let maps = self
                        .system
                        .root
                        .descendants()
                        .filter(|map| map.is("map") && map.get("mr") == Some(name));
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
        Ok(self
            .system
            .root
            .children("protection_domain")
            .filter(|e| children.contains(&e.node))
            .collect())
    }

    /// The entries that `untracked` names. Each must be measured, or the opt-out would mean nothing.
    fn untracked<'c>(
        &self,
        target: &Target,
        entries: &[Entry<'c>],
    ) -> Result<Vec<(Memory, &'c str)>> {
        let find = |name: &Name| {
            let mut measured =
                entries.iter().filter(|entry| !["mutable", ERASABLE].contains(&entry.kind));
            let entry =
                measured.find(|entry| means(name, entry.written.trim()) || means(name, entry.name));
            let problem = format!("{name} is not measured; list it as `fixed` or `per-device` too");
            entry
                .map(|entry| (entry.memory, entry.name))
                .ok_or_else(|| self.config.error(name, problem))
        };
        target.untracked.iter().map(find).collect()
    }

    /// Declares the domains that must report their health in a trial.
    pub(super) fn declare_reporters(&self, draft: &mut Draft) -> Result<()> {
        let recovery = self.config.recovery();
        for name in &recovery.health_reports {
            let problem = "only a trial waits for reports of health; add `update = true`";
            ensure!(recovery.update, self.config.error(name, problem));
            let domain = self.system.element(self.domain(name)?);
            draft.append(domain, "<hydra:reports_health/>".into(), self.config.place(name));
            draft.tell(domain, "must report its health before a trial is kept");
        }
        Ok(())
    }

    /// Declares the vault's clients.
    pub(super) fn declare_clients(&self, draft: &mut Draft) -> Result<()> {
        for (name, client) in self.config.vault.iter().flat_map(|vault| &vault.get_ref().clients) {
            let domain = self.system.element(self.domain(name)?);
            let quota = attributes([("items", client.items), ("bytes", client.bytes)]);
            let clean = attributes([("clean", client.clean)]);
            let element = format!("<hydra:vault_client{quota}{clean}/>");
            draft.append(domain, element, self.config.place(name));
            draft.tell(domain, "gets a mailbox at the vault, and a channel to it");
        }
        Ok(())
    }

    /// Whether a memory region is measured, by default or because the file names it.
    pub(super) fn is_measured(&self, region: &'a str) -> bool {
        let entries = self
            .config
            .attest
            .iter()
            .flat_map(|(name, target)| self.resolve(self.domain(name)?, target));
        let kinds = entries.flatten().filter(|entry| {
            (entry.memory, entry.name) == (Memory::Region, region) && entry.kind != ERASABLE
        });
        let kinds: Vec<_> = kinds.map(|entry| entry.kind).collect();
        let has_domain =
            self.system.maps_of(region).any(|map| map.parent().is("protection_domain"));
        kinds.iter().any(|kind| *kind != "mutable")
            || (kinds.is_empty() && has_domain && self.system.is_constant(region))
    }

    fn resolve<'c>(&self, domain: usize, target: &'c Target) -> Result<Vec<Entry<'c>>> {
        let element = self.system.element(domain);
        let program = &self.programs[domain];
        let has = |memory: Memory, name: &str| match memory {
            Memory::Region => element.children("map").any(|map| map.get("mr") == Some(name)),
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
            match exact.unwrap_or_else(|| meanings(written.get_ref().trim()))[..] {
                [(memory, name)] => Ok(Entry { memory, name, written: written.get_ref(), kind, place: self.config.place(written) }),
                [] => {
                    let image = self.system.domains[domain].image;
                    bail!(self.config.error(written, format!(
                        "{} has no region, section or symbol {written}; check its <map>s, and `readelf -sSW {}`",
                        element.name(), image.get("path_for_symbols").map_or(image.text("path"), Ok)?
                    )))
                }
                _ => bail!(self.config.error(written, format!("{written} could mean two things; put region:, section: or symbol: before it"))),
            }
        };
        target.named().map(resolve).collect()
    }

    /// The loader can overwrite only small pages that stand in the image.
    fn put_in_image(&self, name: &str, draft: &mut Draft) -> Result<()> {
        let Some(region) = self.system.region(name) else { return Ok(()) };
        draft.use_small_pages(region, "each device's bytes can be put in")?;
        if region.get("prefill_path").is_none() {
            let size = region.number("size")?;
            ensure!(
                size <= 64 << 20,
                region.error("a per-device region has at most 64 MiB; split it")
            );
            let file =
                draft.add_file(format!("hydra_zeros_{size}.bin"), &vec![0; size as usize])?;
            draft.set(region, "prefill_path", file);
        }
        Ok(())
    }
}
