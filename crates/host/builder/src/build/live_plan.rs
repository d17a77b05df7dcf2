//! Lists the domains whose live state the inspector checks, and analyses their programs.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use hydra_analysis::{Analysis, Rule, RuleError, RuleKind, Setting};
use hydra_manifest::live::Area;
use hydra_protocol::PAGE;

use super::crash_plan::Watched;
use super::programs::memory_size;
use super::region_plan::Planner;
use super::replicas::ReplicaPlan;
use crate::capdl::LARGE_FRAME;
use crate::description::{Element, System};
use crate::domains::{DomainSpec, Naming, SPECS};
use crate::ranges::{overlap, without};

/// Where the inspector sees its tables, its state and its copies of constant data, after the
/// addresses in its `domain.toml`.
pub const TABLES: u64 = 0x2000_0000;
pub const STATES: u64 = 0x3000_0000;
pub const CONSTANTS: u64 = 0x3100_0000;

/// Where the inspector's windows on programs start, and the fault handler's windows on stacks.
pub const WINDOWS: u64 = 0x8_0000_0000;

/// Where the inspector's windows on memory regions start.
const REGION_WINDOWS: u64 = 0xa_0000_0000;

/// A larger memory region is taken for a buffer, and not for a heap.
const LARGEST_HEAP: u64 = 64 << 20;

/// The attribute that a domain sets to `false` to be left out.
pub const LIVE_STATE: &str = "hydra:live_state";

pub struct LivePlan<'a> {
    /// The inspector's index.
    pub domain: usize,
    pub targets: Vec<TargetPlan>,
    /// The memory regions that the inspector maps, each with its address there.
    pub regions: Vec<(&'a str, u64)>,
    /// How many pages of programs the inspector has windows on.
    pub window_pages: usize,
    /// The replicated domains, which are not checked.
    pub replicated: Vec<usize>,
}

pub struct TargetPlan {
    pub domain: usize,
    pub analysis: Analysis,
}

impl<'a> LivePlan<'a> {
    /// Plans the checks, if the system has an inspector. `services` lists HYDRA's trusted services.
    pub fn new(
        planner: &Planner<'_, 'a>,
        fault_handler: usize,
        services: &[usize],
        watched: &[Watched],
        replicas: &[ReplicaPlan],
    ) -> Result<Option<Self>> {
        let system = planner.system;
        let Some(inspector) = system.inspector()? else {
            let problem = "nothing could check this; add the inspector of system.xml";
            return system
                .all("hydra:rule")
                .next()
                .map_or(Ok(None), |rule| Err(rule.error(problem)));
        };
        let mut live = Self {
            domain: system.index_of(inspector.parent()),
            targets: Vec::new(),
            regions: Vec::new(),
            window_pages: 0,
            replicated: replicas.iter().map(|replicas| replicas.copies[0]).collect(),
        };
        let mut next_region_window = REGION_WINDOWS;
        for domain in 0..system.domains.len() {
            let element = system.element(domain);
            if !live.is_checked(system, services, replicas, domain) {
                let problem =
                    "the live state of this domain is not checked, so it can have no rule";
                element
                    .children("hydra:rule")
                    .next()
                    .map_or(Ok(()), |rule| Err(rule.error(problem)))?;
                continue;
            }
            let heaps = private_regions(planner, element)?;
            let mut analysis = analyse(planner, fault_handler, watched, domain, &heaps)?;
            let wanted = Vec::from_iter(
                analysis.areas.drain(..).map(|area| area.start..area.start + area.size),
            );
            let places = Vec::from_iter(heaps.iter().map(|(_, place)| place.clone()));
            for Range { start, end } in without(&wanted, &places) {
                let window = WINDOWS + (live.window_pages * PAGE) as u64;
                analysis.areas.push(Area { start, size: end - start, window });
                live.window_pages += (end - start) as usize / PAGE;
            }
            for (name, place) in
                heaps.into_iter().filter(|(_, place)| wanted.iter().any(|w| overlap(w, place)))
            {
                let size = place.end - place.start;
                analysis.areas.push(Area { start: place.start, size, window: next_region_window });
                live.regions.push((name, next_region_window));
                next_region_window += size.next_multiple_of(LARGE_FRAME as u64);
            }
            analysis.target.constants.first = live.constant_bytes() as u32;
            live.targets.push(TargetPlan { domain, analysis });
        }
        Ok(Some(live))
    }

    /// Returns whether a domain is checked. HYDRA's trusted domains are not, since no other domain
    /// may read their memory.
    fn is_checked(
        &self,
        system: &System,
        services: &[usize],
        replicas: &[ReplicaPlan],
        domain: usize,
    ) -> bool {
        let element = system.element(domain);
        let is_replicated =
            replicas.iter().any(|r| r.voter == domain || r.copies.contains(&domain));
        let is_own_driver = element.is_trusted() && is_hydras(element);
        !services.contains(&domain)
            && domain != self.domain
            && !is_own_driver
            && !is_replicated
            && element.get(LIVE_STATE) != Some("false")
    }

    pub fn constant_bytes(&self) -> usize {
        self.targets.iter().map(|target| target.analysis.target.constants.count as usize).sum()
    }

    /// Returns the bytes of all tables. Their length is final before the addresses in them are.
    pub fn tables(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.targets
            .iter()
            .for_each(|target| target.analysis.tables().encode(|piece| bytes.extend(piece)));
        bytes
    }

    /// Yields the domains whose threads are checked.
    pub fn threads(&self) -> impl Iterator<Item = &TargetPlan> {
        self.targets.iter().filter(|target| target.analysis.target.has_thread != 0)
    }
}

/// Returns whether a domain runs one of HYDRA's own programs.
fn is_hydras(domain: Element) -> bool {
    let has_added_name = |spec: &DomainSpec| Naming::Prefixed.domain(&spec.name) == domain.name();
    SPECS.iter().any(has_added_name) || domain.children("hydra:device").next().is_some()
}

fn analyse(
    planner: &Planner,
    fault_handler: usize,
    watched: &[Watched],
    domain: usize,
    heaps: &[(&str, Range<u64>)],
) -> Result<Analysis> {
    let system = planner.system;
    let element = system.element(domain);
    let program = &planner.programs[domain];
    let watched = watched.iter().find(|watched| watched.domain == domain);
    let child = planner.children.iter().find(|child| child.domain == domain).map(|child| child.id);
    let id = child.or(watched.filter(|watched| watched.has_thread).map(|watched| watched.id));
    let why_no_thread = match watched {
        _ if id.is_some() => None,
        Some(_) => Some("it is trusted, and whoever held its thread could reach the key"),
        None => Some("its faults are expected, and go straight to its parent"),
    };
    let elements = Vec::from_iter(element.children("hydra:rule"));
    let setting = Setting {
        name: system.name(domain),
        why_no_thread,
        runs_other_code: program.has_writable_code()
            || element.children("map").any(Element::is_executable),
        private_regions: &Vec::from_iter(heaps.iter().map(|(_, place)| place.clone())),
        rules: &elements.iter().copied().map(rule).collect::<Result<Vec<_>>>()?,
    };
    let analysis = Analysis::new(&program.binary()?, &setting);
    let mut analysis = analysis.map_err(|RuleError(index, error)| elements[index].error(error))?;

    let handler = system.element(fault_handler);
    let core = |element: Element| element.number_or("cpu", 0);
    let is_concurrent =
        core(element)? != core(handler)? || element.get("domain") != handler.get("domain");
    let has_other_parent =
        |watched: &Watched| watched.parent == hydra_manifest::Parent::Application;
    analysis.target.id = id.unwrap_or_default();
    analysis.target.is_concurrent = is_concurrent.into();
    analysis.target.may_start_deeper = watched.is_some_and(has_other_parent).into();
    Ok(analysis)
}

/// Returns the writable memory regions that only this domain uses, with their addresses in it.
fn private_regions<'a>(
    planner: &Planner<'_, 'a>,
    domain: Element<'a>,
) -> Result<Vec<(&'a str, Range<u64>)>> {
    let system = planner.system;
    let mut regions = Vec::new();
    for map in domain.children("map").filter(|map| map.is_writable()) {
        let Some(region) = map.get("mr").and_then(|name| system.region(name)) else { continue };
        let name = region.name();
        if system.maps_of(name).count() == 1 && system.why_unmeasurable(name).is_none() {
            let size = memory_size(planner.search_path, region, PAGE as u64)?;
            let start = map.number("vaddr")?;
            regions.extend(
                (1..=LARGEST_HEAP)
                    .contains(&size)
                    .then(|| (name, start..start.saturating_add(size))),
            );
        }
    }
    Ok(regions)
}

fn rule(element: Element) -> Result<Rule> {
    let values = || {
        let words = element.text("values")?.split_whitespace();
        let numbers = words.map(|word| {
            word.parse::<i128>().with_context(|| element.error(format!("{word} is no integer")))
        });
        numbers.collect::<Result<Vec<_>>>()
    };
    let kind = match element.text("kind")? {
        "constant" => RuleKind::Constant,
        "follow" => RuleKind::Follow,
        "ignore" => RuleKind::Ignore,
        "set" => RuleKind::Within(values()?.into_iter().map(|value| value..=value).collect()),
        "range" => {
            let bounds = values()?;
            ensure!(
                bounds.len() == 2,
                element.error("a range has two numbers: the least and the greatest")
            );
            RuleKind::Within(vec![bounds[0]..=bounds[1]])
        }
        _ => bail!(element.error("`kind` is constant, range, set, follow or ignore")),
    };
    Ok(Rule { path: element.text("field")?.trim().into(), kind })
}
