//! Collects the [`Claims`] of an image for its audit.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use hydra_protocol::PAGE;

use super::editor::Editor;
use super::vault_plan::mailbox_region;
use crate::audit::{Claims, RecoveryClaims, VaultClaims, VoterClaims};
use crate::capdl::ObjectId;
use crate::description::{Element, System};
use crate::ranges::runs_of_pages;

impl Editor<'_> {
    pub fn claims(&self, ram: Vec<Range<u64>>) -> Result<Claims> {
        let name = |domain: usize| self.system.name(domain).to_owned();
        let marked = |flag: &'static str| {
            self.system.root.descendants().filter(move |element| element.is_set(flag))
        };
        let devices = self.system.all("hydra:device");
        let devices = devices.map(|device| (name_of(device.parent()), name_of(device)));
        let memory = |element: Element| {
            let owner = name_of(element.parent());
            let program = label(&format!("elf_{owner}"));
            (owner, element.get("mr").map_or(program, Into::into))
        };

        let attest = &self.system.domains[self.plan.attest];
        let program = &self.plan.programs[self.plan.attest];
        let thread = self.image.thread(attest.name)?;
        let trees = self.image.region_size(super::expand::TREES_REGION);
        let first_tree = self.plan.architecture.addresses().trees;
        let mut state = runs_of_pages(&program.data);
        state.extend([
            self.stack(self.plan.attest)?,
            thread.ipc_buffer_addr..thread.ipc_buffer_addr + PAGE as u64,
            first_tree..first_tree + trees,
        ]);
        let regions = || self.plan.regions.iter();
        let mailbox =
            |(number, (client, _)): (usize, &(usize, u8))| (name(*client), mailbox_region(number));
        let voters = self.plan.replicas.iter().map(|plan| VoterClaims {
            domain: name(plan.voter),
            copies: self.names_of_copies(plan),
        });
        Ok(Claims {
            version: Claims::VERSION,
            objects: self.image.objects().len(),
            names: names(self.image.names(), &self.system),
            attest: name(self.plan.attest),
            fault_handler: name(self.plan.fault_handler),
            trusted: marked("hydra:trusted").map(name_of).collect(),
            drivers: marked("hydra:driver").map(name_of).collect(),
            devices: devices.collect(),
            writable_code: marked("hydra:writable_code").map(memory).collect(),
            code: runs_of_pages(&program.code),
            state,
            regions: regions().map(|r| (name(r.domain), self.addresses_of(r))).collect(),
            ram,
            unlocked: (0..).zip(regions()).filter(|(_, r)| r.unlocked).map(|(n, _)| n).collect(),
            unmeasured_code: marked("hydra:unmeasured_code").map(memory).collect(),
            steer_dma: marked("hydra:steers_dma").map(name_of).collect(),
            own_timing: marked("hydra:own_timing").map(name_of).collect(),
            recovery: self.plan.recovery.as_ref().map(|recovery| RecoveryClaims {
                domain: name(recovery.domain),
                writes: self.recovery_writes(recovery),
            }),
            vault: self.plan.vault.as_ref().map(|vault| VaultClaims {
                domain: name(vault.domain),
                mailboxes: vault.clients.iter().enumerate().map(mailbox).collect(),
            }),
            voters: voters.collect(),
            inspector: self.plan.live.as_ref().map(|live| name(live.domain)),
        })
    }
}

fn name_of(element: Element) -> String {
    element.name().into()
}

fn names(listed: BTreeMap<ObjectId, &str>, system: &System) -> BTreeMap<ObjectId, String> {
    // Microkit gives a guest a thread for each core, and numbers them.
    let guests: BTreeMap<_, _> = system
        .all("vcpu")
        .map(|core| (name_of(core.parent()), core.number("id").unwrap_or_default()))
        .map(|(guest, core)| (format!("{guest}_{core}"), guest))
        .collect();
    let mut names = BTreeMap::new();
    let mut last = String::new();
    for (id, listed) in listed {
        let name = match listed.split_once('_') {
            Some(("tcb", thread)) => guests.get(thread).map_or(thread, String::as_str).into(),
            Some(("frame", frame)) => label(without_number(frame)),
            _ => continue,
        };
        // A thread always gets an entry, even if the memory listed before it has the same name.
        if name != last || listed.starts_with("tcb_") {
            last.clone_from(&name);
            names.insert(id, name);
        }
    }
    names
}

fn without_number(frame: &str) -> &str {
    let is_number = |text: &str| text.len() == 9 && text.bytes().all(|byte| byte.is_ascii_digit());
    frame.rsplit_once('_').filter(|(_, last)| is_number(last)).map_or(frame, |(name, _)| name)
}

/// Turns the Microkit tool's name for some frames into a name for people.
fn label(frames: &str) -> String {
    match frames.split_once('_') {
        Some(("mr", region)) => region.into(),
        Some(("elf", domain)) => format!("{domain}'s program"),
        Some(("ipcbuf", domain)) => format!("{domain}'s IPC buffer"),
        _ => format!("{}'s stack", frames.trim_end_matches("_stack")),
    }
}
