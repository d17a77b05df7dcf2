//! Writes a voter, with the copies as its children, in a replicated domain's place.
//!
//! The first copy keeps the domain's name and channels, so the Microkit tool fills in its program
//! as it would the domain's. The channels' capabilities go to the voter later.

use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hydra_manifest::replicas::FIRST_TICK_CHANNEL;
use hydra_protocol::{MAX_VOTERS, PAGE};

use super::fitness::{self, is_shared};
use super::request::Request;
use super::stubs::{STUBS_REGION, Stubs};
use crate::arch::Architecture;
use crate::build::programs::{load_programs, memory_size};
use crate::description::{Element, MAX_DOMAINS, NAMESPACE, Splice, System, escaped};
use crate::elf::Program;

/// The size of a voter's stack, which holds all its state.
const VOTER_STACK: u64 = 0x1_0000;

/// Returns the description with a voter and copies in place of each replicated domain. The prefill
/// files that this adds are written to `scratch`.
pub fn with_copies(
    system: &System,
    search_path: &[PathBuf],
    architecture: Architecture,
    scratch: &Path,
) -> Result<String> {
    let mut splice = Splice::new(system.root);
    if system.all("hydra:replicate").next().is_none() {
        return Ok(splice.in_place());
    }
    let mut domains = system.domains.len();
    let programs = load_programs(system, search_path, architecture)?;
    for (number, element) in system.all("hydra:replicate").enumerate() {
        let domain = element.parent();
        let request = Request::read(element)?;
        domains += request.cores.len();
        ensure!(number < MAX_VOTERS, element.error("at most 8 domains can be replicated"));
        let is_only = domain.children("hydra:replicate").count() == 1;
        ensure!(is_only, element.error("this domain is replicated already"));
        let problem = "with these copies and their voter, there are over 63 domains";
        ensure!(domains <= MAX_DOMAINS, element.error(problem));
        let program = &programs[system.index_of(domain)];
        fitness::check(system, domain, program)?;
        let writer = Writer { system, search_path, scratch, program, element, domain };
        splice.replace(domain.node.range(), writer.all(number, &request)?);
        for region in domain.children("map").filter_map(|map| system.region(map.get("mr")?)) {
            if system.maps_of(region.name()).count() == 1 {
                splice.replace(region.node.range(), String::new());
            }
        }
    }
    Ok(splice.in_place())
}

/// Returns the name of a copy's private stand-in for a memory region that the domain maps.
pub fn own_region(region: &str, copy: &str) -> String {
    format!("{region}@{copy}")
}

/// Writes the elements for one replicated domain, all on that domain's line.
struct Writer<'w, 'a> {
    system: &'w System<'a>,
    search_path: &'w [PathBuf],
    scratch: &'w Path,
    program: &'w Program,
    element: Element<'a>,
    domain: Element<'a>,
}

impl<'a> Writer<'_, 'a> {
    fn all(&self, number: usize, request: &Request) -> Result<String> {
        let Self { system, element, domain, program, .. } = *self;
        let voter = format!("hydra-voter-{}", domain.name());
        let tick = system.free_channels(domain).next_back();
        let tick = tick.ok_or_else(|| element.error("this domain has no channel left"))?;
        let is_timing = |name: &str| {
            ["priority", "budget", "period", "cpu", "domain", "hydra:own_timing"].contains(&name)
        };
        let mut xml = format!(
            r#"<protection_domain xmlns:hydra="{NAMESPACE}"{}{} stack_size="{VOTER_STACK}" hydra:trusted="true">"#,
            attribute("name", &voter),
            attributes(domain, is_timing),
        );
        write!(
            xml,
            r#"<program_image path="hydra-voter.elf"/><hydra:replicate{} tick="{tick}"/>"#,
            attributes(element, |name| name != "tick")
        )?;
        let shared = domain.children("map");
        let shared = shared.filter(|map| map.get("mr").is_some_and(|name| is_shared(system, name)));
        for (index, map) in shared.enumerate() {
            let kept = attributes(map, |name| ["mr", "perms"].contains(&name));
            write!(xml, r#"<map{kept} vaddr="{:#x}"/>"#, program.architecture.window(index))?;
        }

        let mut regions = String::new();
        for (id, core) in request.cores.iter().enumerate() {
            let name = match id {
                0 => domain.name().into(),
                _ => format!("{}#{}", domain.name(), id + 1),
            };
            let kept =
                attributes(domain, |name| !["name", "cpu", "passive", "fpu"].contains(&name));
            let named = attribute("name", &name);
            write!(xml, r#"<protection_domain{named} id="{id}" cpu="{core}"{kept}>"#)?;
            xml += &(self.contents(&name, &mut regions)? + "</protection_domain>");
        }
        let ticker = attribute("pd", element.text("ticker")?);
        let voter = attribute("pd", voter);
        let channel = usize::from(FIRST_TICK_CHANNEL) + number;
        Ok(format!(
            r#"{xml}</protection_domain>{regions}<channel><end{ticker} id="{channel}"/><end{voter} id="{tick}" notify="false"/></channel>"#
        ))
    }

    /// Returns the children of one copy's element, and adds the copy's memory regions to `regions`.
    fn contents(&self, copy: &str, regions: &mut String) -> Result<String> {
        let mut xml = String::new();
        for child in self.domain.descendants().skip(1).filter(|child| !child.is("hydra:replicate"))
        {
            let own = child.get("mr").map(|region| attribute("mr", own_region(region, copy)));
            let own = own.unwrap_or_default();
            let tag = child.node.tag_name();
            let tag = qualified(tag.namespace(), tag.name());
            write!(xml, "<{tag}{own}{}/>", attributes(child, |name| name != "mr"))?;
            if child.is("map") {
                let named = own.replacen("mr", "name", 1);
                write!(regions, "<memory_region{named} {}/>", self.own_memory(child)?)?;
            }
        }

        let Stubs { addresses, .. } =
            Stubs::new(self.program).map_err(|problem| self.element.error(problem))?;
        let region = own_region(STUBS_REGION, copy);
        let size = addresses.end - addresses.start;
        let file = format!("{STUBS_REGION}_{size}.bin");
        std::fs::write(self.scratch.join(&file), vec![0; size as usize])?;
        write!(
            regions,
            r#"<memory_region{} size="{size}" page_size="{PAGE}" prefill_path="{file}"/>"#,
            attribute("name", &region)
        )?;
        let start = addresses.start;
        Ok(format!(r#"{xml}<map{} vaddr="{start:#x}" perms="rx"/>"#, attribute("mr", region)))
    }

    /// Returns the attributes of a memory region like the one that `map` maps, but of small pages.
    fn own_memory(&self, map: Element<'a>) -> Result<String> {
        let name = map.text("mr")?;
        let region = self.system.region(name);
        let region = region.ok_or_else(|| map.error(format!("no region is named {name}")))?;
        let page_size = region.number_or("page_size", 0)?.max(PAGE as u64);
        let size = memory_size(self.search_path, region, page_size)?;
        let prefill =
            attributes(region, |own| own == "prefill_path" && !is_shared(self.system, name));
        Ok(format!(r#"size="{size}" page_size="{PAGE}"{prefill}"#))
    }
}

/// Returns the wanted attributes of an element, each with a space before it.
fn attributes(element: Element, is_wanted: impl Fn(&str) -> bool) -> String {
    let all =
        element.node.attributes().map(|own| (qualified(own.namespace(), own.name()), own.value()));
    all.filter(|(name, _)| is_wanted(name)).map(|(name, value)| attribute(&name, value)).collect()
}

fn attribute(name: &str, value: impl Display) -> String {
    format!(r#" {name}="{}""#, escaped(&value.to_string()))
}

fn qualified(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or(name.into(), |_| format!("hydra:{name}"))
}
