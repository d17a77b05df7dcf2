//! Works out what the description asks the builder to add: windows on attestable regions, locks,
//! restarts and the optional services.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hydra_manifest::{MAX_CHILDREN, Policy, Services};
use hydra_protocol::PAGE;

use super::crash_plan::Watched;
use super::health_plan::Reporter;
use super::live_plan::LivePlan;
use super::programs::load_programs;
use super::recovery_plan::RecoveryPlan;
use super::region_list;
use super::region_plan::{Planner, RegionPlan, Restart, Supervised};
use super::replicas::{ReplicaPlan, own_region};
use super::store_plan::StorePlan;
use super::vault_plan::VaultPlan;
use crate::arch::Architecture;
use crate::board::Board;
use crate::description::{Domain, Element, Fill, System};
use crate::elf::Program;

/// All that is added to a system. Domains go by their index, as in [`System::name`].
pub struct Plan<'a> {
    pub architecture: Architecture,
    pub programs: Vec<Program>,
    pub attest: usize,
    pub fault_handler: usize,
    pub regions: Vec<RegionPlan<'a>>,
    pub children: Vec<Supervised>,
    pub stores: Vec<StorePlan>,
    pub watched: Vec<Watched>,
    pub reporters: Vec<Reporter>,
    pub policy: Policy,
    pub recovery: Option<RecoveryPlan<'a>>,
    pub vault: Option<VaultPlan>,
    pub replicas: Vec<ReplicaPlan<'a>>,
    pub live: Option<LivePlan<'a>>,
}

impl<'a> Plan<'a> {
    pub fn new(
        system: &System<'a>,
        search_path: &[PathBuf],
        architecture: Architecture,
    ) -> Result<Self> {
        let mut plan = Self {
            architecture,
            programs: load_programs(system, search_path, architecture)?,
            attest: system.reader_of(Fill::Secret)?.0,
            fault_handler: system.reader_of(Fill::Supervision)?.0,
            regions: Vec::new(),
            children: Vec::new(),
            stores: Vec::new(),
            watched: Vec::new(),
            reporters: Vec::new(),
            policy: Policy::Stall,
            recovery: None,
            vault: None,
            replicas: Vec::new(),
            live: None,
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

    /// Plans the attestable regions, which include the code of Microkit's monitor, and the optional
    /// services.
    pub fn add_regions(
        &mut self,
        system: &System<'a>,
        monitor: Program,
        search_path: &[PathBuf],
        services: Services,
        board: &Board,
    ) -> Result<()> {
        self.vault = VaultPlan::new(system, &self.programs, board)?;
        self.replicas = ReplicaPlan::all(system, &self.programs)?;
        self.programs.push(monitor);
        let planner = Planner {
            architecture: self.architecture,
            system,
            programs: &self.programs,
            children: &self.children,
            attest: self.attest,
            search_path,
        };
        self.watched = planner.watched(self.fault_handler, &self.replicas)?;
        self.reporters = planner.reporters(&self.replicas)?;
        (self.regions, self.stores) = region_list::list(&planner)?;
        for region in &mut self.regions {
            if self.replicas.iter().any(|plan| plan.copies.contains(&region.domain)) {
                // A voter repairs its copies without telling the fault handler.
                region.unlocked = true;
                region.name = region.name.replace(&own_region("", system.name(region.domain)), "");
            }
        }
        self.recovery = planner.recovery(services, &self.regions, board)?;
        let mut trusted = vec![self.attest, self.fault_handler];
        trusted.extend(self.recovery.as_ref().map(|recovery| recovery.domain));
        trusted.extend(self.vault.as_ref().map(|vault| vault.domain));
        self.live =
            LivePlan::new(&planner, self.fault_handler, &trusted, &self.watched, &self.replicas)?;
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
        let passive = element.is_set("passive");
        ensure!(id < MAX_CHILDREN as u64, element.error("`id` must be below 62"));
        let problem = "a passive domain never runs again once stopped, so it cannot restart";
        ensure!(restart.is_none() || !passive, element.error(problem));
        let initial_pages = self.programs[domain].data.len();
        let addresses = self.architecture.addresses();
        let state = addresses.child_windows + id * 2 * addresses.child_stride;
        let restart = restart.map(|_| Restart {
            state,
            state_pages: initial_pages + stack_size as usize / PAGE + 1,
            initial: state + addresses.child_stride,
            initial_pages,
        });
        self.children.push(Supervised { domain, id: id as u8, passive, restart });
        Ok(())
    }

    /// Refuses a `<map>` that overlaps its domain's program. The Microkit tool refuses that too,
    /// but names no line.
    fn check_maps(&self, system: &System, domain: usize) -> Result<()> {
        let Program { code, data, .. } = &self.programs[domain];
        for map in system.domains[domain].element.children("map") {
            let region = map.get("mr").and_then(|name| system.region(name));
            let start = map.number("vaddr")?;
            let size = region.map_or(Ok(1), |r| r.number_or("size", 1))?;
            let is_clear = code.iter().chain(data).all(|page| page.wrapping_sub(start) >= size);
            let problem = "this overlaps the domain's program; give it another vaddr";
            ensure!(is_clear, map.error(problem));
        }
        Ok(())
    }

    fn read_policy(&mut self, system: &System, domain: usize) -> Result<()> {
        let element = system.domains[domain].element;
        if let Some(name) = element.get("hydra:on_locked_write") {
            let policy = Policy::ALL.iter().find(|(_, known)| *known == name);
            let policy = policy.filter(|_| domain == self.fault_handler);
            let problem =
                "hydra:on_locked_write is stall, abort or stop, and goes on the fault handler";
            self.policy = policy.ok_or_else(|| element.error(problem))?.0;
        }
        Ok(())
    }

    /// Checks that only the fault handler can write the snapshot space, and only attest can read it
    /// too. Any other writer could forge a measurement.
    fn check_snapshot(&self, system: &System<'a>) -> Result<()> {
        let handler = system.element(self.fault_handler);
        let attest = system.element(self.attest);
        let named = |domain: Element<'a>| {
            domain.children("map").find(|m| m.get("hydra:as") == Some("snapshot"))
        };
        let (Some(written), Some(read)) = (named(handler), named(attest)) else {
            bail!(
                handler.error("this domain and attest each need a map with hydra:as=\"snapshot\"")
            );
        };
        let memory = written.text("mr")?;
        let problem = "the fault handler must be able to write this";
        ensure!(written.is_writable(), written.error(problem));
        let problem = format!("attest's snapshot must be {memory}, with perms=\"r\"");
        ensure!(read.get("mr") == Some(memory) && !read.is_writable(), read.error(problem));
        for map in system.maps_of(memory) {
            let problem = "only the fault handler and attest may map the snapshot space";
            ensure!(map.node == written.node || map.node == read.node, map.error(problem));
        }
        Ok(())
    }
}
