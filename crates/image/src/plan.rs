//! Works out what the description asks this tool to add: windows on targets, and restarts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hydra_protocol::{MAX_REGIONS, PAGE};

use crate::Program;
use crate::system::{Domain, Element, Fill, System};

/// Where added mappings start, far above anything that a description would choose.
const FIRST_WINDOW: u64 = 0x40_0000_0000;

/// The room for each. No region is larger, since no board has this much RAM to give.
const WINDOW_STRIDE: u64 = 0x8000_0000;

/// Domains are named by their index in [`System::domains`].
pub struct Plan<'a> {
    pub programs: Vec<Program>,
    pub attest: usize,
    pub fault_handler: usize,
    pub targets: Vec<Target<'a>>,
    pub children: Vec<Supervised>,
}

/// An attestable region.
pub struct Target<'a> {
    pub domain: usize,
    pub name: &'a str,
    pub start: u64,
    pub source: Source<'a>,
    /// Where attest will see it.
    pub window: u64,
}

pub enum Source<'a> {
    /// The program's code.
    Code,
    /// The `<memory_region>` with this name.
    Region(&'a str),
}

/// A child of the fault handler.
pub struct Supervised {
    pub domain: usize,
    pub id: u8,
    pub restart: Option<Restart>,
}

/// Where the fault handler will see a child's state, and the initial bytes of its data.
pub struct Restart {
    pub state: u64,
    pub state_pages: usize,
    pub initial: u64,
    pub initial_pages: usize,
}

impl<'a> Plan<'a> {
    pub fn new(system: &System<'a>, search_path: &[PathBuf]) -> Result<Self> {
        let load = |domain: &Domain| {
            let mut paths = search_path.iter().map(|folder| folder.join(domain.program));
            let missing = || format!("{} is in none of {search_path:?}", domain.program);
            Program::load(
                &paths.find(|p| p.exists()).ok_or_else(|| domain.element.error(missing()))?,
            )
        };
        let mut plan = Self {
            programs: system.domains.iter().map(load).collect::<Result<_>>()?,
            attest: system.reader_of(Fill::Secret)?.0,
            fault_handler: system.reader_of(Fill::Supervision)?.0,
            targets: Vec::new(),
            children: Vec::new(),
        };
        if system.reader_of(Fill::Targets)?.0 != plan.attest {
            return Err(system.root.error("one domain must map both the secret and the targets"));
        }
        for (index, domain) in system.domains.iter().enumerate() {
            for element in domain.element.children("hydra:attestable") {
                plan.add_target(system, index, element)?;
            }
            plan.add_child(system, index)?;
        }
        if plan.targets.is_empty() {
            return Err(system
                .root
                .error("nothing to attest; add a <hydra:attestable> to a domain"));
        }
        Ok(plan)
    }

    fn add_target(
        &mut self,
        system: &System<'a>,
        domain: usize,
        element: Element<'a>,
    ) -> Result<()> {
        let name = element.name("name")?;
        ensure!(domain != self.attest, element.error("attest holds the key, and is no target"));
        ensure!(self.targets.len() < MAX_REGIONS, element.error("over 128 attestable regions"));
        ensure!(
            !self.targets.iter().any(|target| (target.domain, target.name) == (domain, name)),
            element.error(format!("this domain already has a region named {name}"))
        );
        let (source, start) = match (element.get("elf"), element.get("mr")) {
            (Some("code"), None) => {
                let code = &self.programs[domain].code;
                let gapless = code.windows(2).all(|pair| pair[1] == pair[0] + PAGE as u64);
                let start = code.first().filter(|_| gapless);
                (Source::Code, *start.ok_or_else(|| element.error("the code is not in one piece"))?)
            }
            (None, Some(_)) => {
                let region = element.name("mr")?;
                let map =
                    system.maps_of(region).find(|map| map.node.parent() == element.node.parent());
                let (Some(map), Some(declared)) = (map, system.region(region)) else {
                    return Err(element.error(format!("this domain maps no region named {region}")));
                };
                ensure!(
                    declared.get("hydra:fill").is_none() && map.get("cached") != Some("false"),
                    element.error("uncached and hydra:fill regions cannot be attested")
                );
                (Source::Region(region), map.number("vaddr")?)
            }
            _ => return Err(element.error("give either elf=\"code\" or mr=\"NAME\"")),
        };
        let window = FIRST_WINDOW + self.targets.len() as u64 * WINDOW_STRIDE;
        self.targets.push(Target { domain, name, start, source, window });
        Ok(())
    }

    fn add_child(&mut self, system: &System, domain: usize) -> Result<()> {
        let Domain { element, stack_size, .. } = system.domains[domain];
        let restart = element.children("hydra:restart").next();
        if element.node.parent() != Some(system.domains[self.fault_handler].element.node) {
            let problem = "only a child of the fault handler can be restarted";
            return restart.map_or(Ok(()), |restart| Err(restart.error(problem)));
        }
        let id = element.number("id")?;
        ensure!(id < hydra_manifest::MAX_CHILDREN as u64, element.error("`id` must be below 62"));
        ensure!(
            restart.is_none() || element.get("passive") != Some("true"),
            element.error("a passive domain never runs again once stopped, so it cannot restart")
        );
        let initial_pages = self.programs[domain].data.len();
        let state = FIRST_WINDOW + id * 2 * WINDOW_STRIDE;
        let restart = restart.map(|_| Restart {
            state,
            state_pages: initial_pages + stack_size as usize / PAGE + 1,
            initial: state + WINDOW_STRIDE,
            initial_pages,
        });
        self.children.push(Supervised { domain, id: id as u8, restart });
        Ok(())
    }
}
