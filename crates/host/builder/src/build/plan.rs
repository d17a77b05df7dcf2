//! Works out what the description asks this tool to add: windows on targets, locks and restarts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hydra_manifest::{MAX_CHILDREN, Policy, Services};
use hydra_protocol::PAGE;

use super::crash_plan::Watched;
use super::health_plan::Reporter;
use super::programs::load_programs;
use super::recovery_plan::RecoveryPlan;
use super::replicas::{ReplicaPlan, own_region};
use super::store_plan::StorePlan;
use super::supervised::{Restart, Supervised};
use super::target::{Context, Target};
use super::targets;
use super::vault_plan::VaultPlan;
use crate::arch::Architecture;
use crate::board::Board;
use crate::description::{Domain, Element, Fill, System};
use crate::elf::Program;

/// Domains are named by their index, as in [`System::name`].
pub struct Plan<'a> {
    pub architecture: Architecture,
    pub programs: Vec<Program>,
    pub attest: usize,
    pub fault_handler: usize,
    pub targets: Vec<Target<'a>>,
    pub children: Vec<Supervised>,
    pub stores: Vec<StorePlan>,
    pub watched: Vec<Watched>,
    pub reporters: Vec<Reporter>,
    pub policy: Policy,
    pub recovery: Option<RecoveryPlan<'a>>,
    pub vault: Option<VaultPlan>,
    pub replicas: Vec<ReplicaPlan<'a>>,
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
            targets: Vec::new(),
            children: Vec::new(),
            stores: Vec::new(),
            watched: Vec::new(),
            reporters: Vec::new(),
            policy: Policy::Stall,
            recovery: None,
            vault: None,
            replicas: Vec::new(),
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

    /// Lists what is measured, which includes the code of Microkit's monitor, what can be recovered,
    /// and whom the vault serves.
    pub fn add_targets(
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
        let Self { architecture, programs, children, attest, .. } = &*self;
        let context = Context {
            architecture: *architecture,
            system,
            programs,
            children,
            attest: *attest,
            search_path,
        };
        let watched = context.watched(self.fault_handler, &self.replicas)?;
        let reporters = context.reporters(&self.replicas)?;
        let (mut targets, stores) = targets::list(&context)?;
        let is_copy =
            |domain: usize| self.replicas.iter().any(|plan| plan.copies.contains(&domain));
        for target in targets.iter_mut().filter(|target| is_copy(target.domain)) {
            // A voter repairs its copies without the fault handler's knowing.
            target.unlocked = true;
            target.name = target.name.replace(&own_region("", system.name(target.domain)), "");
        }
        self.recovery = context.recovery(services, &targets, board)?;
        self.targets = targets;
        self.stores = stores;
        self.watched = watched;
        self.reporters = reporters;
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
        let passive = element.get("passive") == Some("true");
        ensure!(id < MAX_CHILDREN as u64, element.error("`id` must be below 62"));
        ensure!(
            restart.is_none() || !passive,
            element.error("a passive domain never runs again once stopped, so it cannot restart")
        );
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

    /// The Microkit tool refuses this too, but names no line.
    fn check_maps(&self, system: &System, domain: usize) -> Result<()> {
        let Program { code, data, .. } = &self.programs[domain];
        for map in system.domains[domain].element.children("map") {
            let region = map.get("mr").and_then(|name| system.region(name));
            let start = map.number("vaddr")?;
            let size = region.map_or(Ok(1), |r| r.number_or("size", 1))?;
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
