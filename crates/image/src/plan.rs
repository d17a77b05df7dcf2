//! Works out what the description asks this tool to add: windows on targets, locks and restarts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hydra_manifest::{MAX_CHILDREN, Policy};
use hydra_protocol::PAGE;

use crate::elf::Rights;
use crate::system::{Domain, Element, Fill, System};
use crate::target::{Context, Target};
use crate::{Program, targets};

/// The room for each added mapping. No board has this much RAM to give to one region.
const STRIDE: u64 = 0x8000_0000;

/// Added mappings lie far above anything that a description would choose. These are the fault
/// handler's windows on its children, two for each id.
const CHILD_WINDOWS: u64 = 0x40_0000_0000;

/// Attest's hash trees.
pub const TREES: u64 = 0x40_0000_0000;

/// Where attest and the fault handler both see the target with this number.
pub const fn window(target: usize) -> u64 {
    0x80_0000_0000 + target as u64 * STRIDE
}

/// Domains are named by their index, as in [`System::name`].
pub struct Plan<'a> {
    pub programs: Vec<Program>,
    pub attest: usize,
    pub fault_handler: usize,
    pub targets: Vec<Target<'a>>,
    pub children: Vec<Supervised>,
    pub policy: Policy,
}

/// A child of the fault handler.
pub struct Supervised {
    pub domain: usize,
    pub id: u8,
    pub passive: bool,
    pub restart: Option<Restart>,
}

/// Where the fault handler will see a child's state, and the initial bytes of its data.
pub struct Restart {
    pub state: u64,
    pub state_pages: usize,
    pub initial: u64,
    pub initial_pages: usize,
}

/// The file that `element` names.
pub fn find(search_path: &[PathBuf], file: &str, element: Element) -> Result<PathBuf> {
    let found = search_path.iter().map(|folder| folder.join(file)).find(|path| path.exists());
    found.ok_or_else(|| {
        element.error(format!(
            "{file} is in none of {search_path:?}; add its folder with --search-path"
        ))
    })
}

/// The program of each domain.
pub fn programs(system: &System, search_path: &[PathBuf]) -> Result<Vec<Program>> {
    let load = |Domain { element, image, .. }: &Domain| {
        let symbols = image.get("path_for_symbols").map(|file| find(search_path, file, *element));
        let is_declared = image.is_set("hydra:writable_code");
        Program::load_with(
            &find(search_path, image.text("path")?, *element)?,
            symbols.transpose()?.as_deref(),
            if is_declared { Rights::AsLinked } else { Rights::Needed },
        )
    };
    system.domains.iter().map(load).collect()
}

impl<'a> Plan<'a> {
    pub fn new(system: &System<'a>, search_path: &[PathBuf]) -> Result<Self> {
        let mut plan = Self {
            programs: programs(system, search_path)?,
            attest: system.reader_of(Fill::Secret)?.0,
            fault_handler: system.reader_of(Fill::Supervision)?.0,
            targets: Vec::new(),
            children: Vec::new(),
            policy: Policy::Stall,
        };
        if system.reader_of(Fill::Targets)?.0 != plan.attest {
            return Err(system.root.error("one domain must map both the secret and the targets"));
        }
        for domain in 0..system.domains.len() {
            plan.add_child(system, domain)?;
            plan.read_policy(system, domain)?;
            plan.check_maps(system, domain)?;
        }
        plan.check_snapshot(system)?;
        Ok(plan)
    }

    /// Lists what is measured, which includes the code of Microkit's monitor.
    pub fn add_targets(
        &mut self,
        system: &System<'a>,
        monitor: Program,
        search_path: &[PathBuf],
    ) -> Result<()> {
        self.programs.push(monitor);
        let Self { programs, children, attest, .. } = &*self;
        self.targets =
            targets::list(&Context { system, programs, children, attest: *attest, search_path })?;
        Ok(())
    }

    fn add_child(&mut self, system: &System, domain: usize) -> Result<()> {
        let Domain { element, stack_size, .. } = system.domains[domain];
        let restart = element.children("hydra:restart").next();
        if element.node.parent() != Some(system.domains[self.fault_handler].element.node) {
            let problem = "only a child of the fault handler can be restarted";
            return restart.map_or(Ok(()), |restart| Err(restart.error(problem)));
        }
        let (id, passive) = (element.number("id")?, element.get("passive") == Some("true"));
        ensure!(id < MAX_CHILDREN as u64, element.error("`id` must be below 62"));
        ensure!(
            restart.is_none() || !passive,
            element.error("a passive domain never runs again once stopped, so it cannot restart")
        );
        let initial_pages = self.programs[domain].data.len();
        let state = CHILD_WINDOWS + id * 2 * STRIDE;
        let restart = restart.map(|_| Restart {
            state,
            state_pages: initial_pages + stack_size as usize / PAGE + 1,
            initial: state + STRIDE,
            initial_pages,
        });
        self.children.push(Supervised { domain, id: id as u8, passive, restart });
        Ok(())
    }

    /// The Microkit tool refuses this too, but names no line.
    fn check_maps(&self, system: &System, domain: usize) -> Result<()> {
        let Program { code, data, .. } = &self.programs[domain];
        for map in system.domains[domain].element.children("map") {
            let region = map.get("mr").and_then(|name| system.region(name));
            let (start, size) =
                (map.number("vaddr")?, region.map_or(Ok(1), |r| r.number_or("size", 1))?);
            let is_clear = code.iter().chain(data).all(|page| page.wrapping_sub(start) >= size);
            ensure!(
                is_clear,
                map.error("this overlaps the domain's program; give it another vaddr")
            );
        }
        Ok(())
    }

    fn read_policy(&mut self, system: &System, domain: usize) -> Result<()> {
        let element = system.domains[domain].element;
        if let Some(name) = element.get("hydra:on_locked_write") {
            let policy = Policy::ALL
                .iter()
                .find(|(_, known)| *known == name && domain == self.fault_handler);
            let problem =
                "hydra:on_locked_write is stall, abort or stop, and goes on the fault handler";
            self.policy = policy.ok_or_else(|| element.error(problem))?.0;
        }
        Ok(())
    }

    /// Whoever else could write the snapshot space could forge a measurement.
    fn check_snapshot(&self, system: &System<'a>) -> Result<()> {
        let [handler, attest] =
            [self.fault_handler, self.attest].map(|d| system.domains[d].element);
        let named = |domain: Element<'a>| {
            domain.children("map").find(|m| m.get("hydra:as") == Some("snapshot"))
        };
        let (Some(written), Some(read)) = (named(handler), named(attest)) else {
            return Err(
                handler.error("this domain and attest each need a map with hydra:as=\"snapshot\"")
            );
        };
        let region = written.text("mr")?;
        ensure!(
            written.is_writable(),
            written.error("the fault handler must be able to write this")
        );
        ensure!(
            read.get("mr") == Some(region) && !read.is_writable(),
            read.error(format!("attest's snapshot must be {region}, with perms=\"r\""))
        );
        match system.maps_of(region).find(|map| ![written.node, read.node].contains(&map.node)) {
            Some(other) => {
                Err(other.error("only the fault handler and attest may map the snapshot space"))
            }
            None => Ok(()),
        }
    }
}
