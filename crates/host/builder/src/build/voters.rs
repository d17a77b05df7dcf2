//! Makes the copies alike and powerless, and gives the voter what the domain had.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use anyhow::{Context, Result};
use hydra_files::{Replicated, Symbol};
use hydra_manifest::replicas::{self, FIRST_FRAME_SLOT, FIRST_REPLY_SLOT, Measured, Replicas};
use hydra_manifest::{FRAME_TABLE_SLOT, List};
use hydra_protocol::{MAX_COPIES, PAGE};
use zerocopy::IntoBytes;

use super::editor::{Editor, TOO_MANY_PARTS, open_window};
use super::replicas::{Area, Kind, ReplicaPlan, Routines, Stubs, Window};
use crate::audit::VoterClaims;
use crate::capdl::{self, Cap, slot};
use crate::elf::pages_of;

/// seL4 uses only the first quarter of an IPC buffer's page.
const SAVE_AREA: u64 = 0x800;

impl<'a> Editor<'a> {
    /// `prints` says whether the kernel has a console.
    pub fn prepare_replicas(&mut self, prints: bool) -> Result<()> {
        let plans = take(&mut self.plan.replicas);
        for (number, plan) in (0..).zip(&plans) {
            let mut settings = self.settings(plan, number, prints)?;
            (settings.save, settings.load) =
                self.make_alike(plan).map_err(|error| plan.element.error(error))?;
            let table = self.hand_over(plan)?;
            let channels = |first: u32| {
                (0..62)
                    .filter(|id| table.contains_key(&(first + id)))
                    .fold(0, |set, id| set | 1 << id)
            };
            settings.notifies.set(channels(slot::FIRST_NOTIFICATION));
            settings.calls.set(channels(slot::FIRST_ENDPOINT));
            settings.takes_calls = table.contains_key(&slot::INPUT).into();
            settings.checksum.set(settings.sum().wrapping_neg());

            let voter = self.system.name(plan.voter);
            let domain = self.system.name(plan.copies[0]);
            self.image.make_table(&plan.table(), table, (voter, FRAME_TABLE_SLOT))?;
            self.image.redirect_notifications(domain, voter)?;
            self.image.write(
                voter,
                Window::Settings.address(self.plan.architecture),
                settings.as_bytes(),
            )?;
        }
        self.plan.replicas = plans;
        Ok(())
    }

    /// Gives every copy the first one's program, as the Microkit tool has filled it in, with its
    /// system calls sent to the voter. Returns the addresses of the two routines.
    fn make_alike<T: From<u64>>(&mut self, plan: &ReplicaPlan) -> Result<(T, T)> {
        let voter = self.system.name(plan.voter);
        let first = self.system.name(plan.copies[0]);
        let routine = |name: &str| {
            let symbol =
                self.plan.programs[plan.voter].symbol(&format!("hydra_microkit::arch::{name}"))?;
            self.image.read(voter, symbol.start..symbol.end)
        };
        let routines = Routines {
            trap_syscall: routine("trap_syscall")?,
            save_floats: routine("save_floats")?,
            load_floats: routine("load_floats")?,
        };
        let stubs = Stubs::new(&self.plan.programs[plan.copies[0]])?;
        for (address, bytes) in stubs.patches(&routines)? {
            self.image.write(first, address, &bytes)?;
        }

        let release = (Window::Release.address(self.plan.architecture)..).step_by(PAGE);
        for (kept_at, page) in release.zip(self.pages(plan)?).take(plan.released_pages()) {
            let bytes = self.image.read(first, page..page + PAGE as u64)?;
            self.image.write(voter, kept_at, &bytes)?;
            for copy in plan.copies.iter().map(|copy| self.system.name(*copy)) {
                if self.image.read(copy, page..page + PAGE as u64)? != bytes {
                    self.image.write(copy, page, &bytes)?;
                }
            }
        }
        Ok((stubs.save().into(), stubs.load().into()))
    }

    /// Takes every capability from the copies, and closes what they could write. Returns the voter's table.
    fn hand_over(&mut self, plan: &ReplicaPlan) -> Result<BTreeMap<u32, Cap>> {
        let voter = self.system.name(plan.voter);
        let pages = self.pages(plan)?;
        let mut table = take(self.image.slots_mut(self.system.name(plan.copies[0]))?);
        table.remove(&slot::OWN_VSPACE);
        // A domain that takes no calls waits on its notification, whose signals now go to the voter's own.
        table.retain(|slot, cap| *slot != slot::INPUT || cap.kind == capdl::Kind::Endpoint);
        for (id, copy) in plan.copies.iter().map(|copy| self.system.name(*copy)).enumerate() {
            // The first copy's reply object answers the peers, so the voter's own takes its place.
            let spare = match id {
                0 => self.image.slots_mut(voter)?.get(&slot::REPLY).copied(),
                _ => take(self.image.slots_mut(copy)?).remove(&slot::REPLY),
            };
            table.insert(
                (FIRST_REPLY_SLOT + id as u64) as u32,
                spare.context("a domain has no reply object")?,
            );
            open_window(
                &mut self.image,
                (voter, Window::Copy(id).address(self.plan.architecture)),
                (copy, &pages),
            )?;
            let closed = pages.iter().enumerate().skip(plan.first(Kind::Data));
            for (number, page) in
                closed.filter(|(number, _)| *number != plan.first(Kind::IpcBuffer))
            {
                let mapping = self.image.mapping(copy, *page)?;
                table.insert(
                    FIRST_FRAME_SLOT as u32 + (id * pages.len() + number) as u32,
                    mapping.cap,
                );
                self.image.defer(mapping);
            }
        }
        Ok(table)
    }

    /// All of them that do not depend on the steps above.
    fn settings(&self, plan: &ReplicaPlan<'a>, number: u8, prints: bool) -> Result<Replicas> {
        let thread = self.image.thread(self.system.name(plan.copies[0]))?;
        let request = &plan.request;
        let window = |window: Window| window.address(self.plan.architecture).into();
        let first = |kind: Kind| (plan.first(kind) as u32).into();
        let mut areas = Vec::new();
        let mut next = 0;
        for area in &plan.areas {
            let start = self.addresses(plan, area)?.start.into();
            let pages = area.pages() as u32;
            let shared = area.shared.map_or(Ok(0), |map| map.number("vaddr"))?.into();
            areas.push(replicas::Area {
                start,
                first: next.into(),
                pages: pages.into(),
                shared,
                writable: area.writable.into(),
            });
            next += pages;
        }
        Ok(Replicas {
            number,
            copies: plan.copies.len() as u8,
            is_spread: plan.is_spread()?.into(),
            has_concurrent_peers: plan.has_concurrent_peers(&self.system)?.into(),
            restarts: request.restarts.into(),
            prints: prints.into(),
            tick: plan.element.number("tick")? as u8,
            timeout_ticks: request.timeout_ticks.into(),
            check_ticks: request.check_ticks.into(),
            entry: thread.ip.into(),
            stack_top: thread.sp.into(),
            save_area: (thread.ipc_buffer_addr + SAVE_AREA).into(),
            first_data: first(Kind::Data),
            first_blank: first(Kind::Blank),
            ipc_buffer: first(Kind::IpcBuffer),
            pages: next.into(),
            windows: std::array::from_fn(|copy| window(Window::Copy(copy))),
            release: window(Window::Release),
            seen: window(Window::Seen),
            areas: List::new(&areas).expect("the plan counted them"),
            measured: List::new(&self.measured(plan)?).context(TOO_MANY_PARTS)?,
            ..zerocopy::FromZeros::new_zeroed()
        })
    }

    fn measured(&self, plan: &ReplicaPlan) -> Result<Vec<Measured>> {
        let pages = self.pages(plan)?;
        let targets = &self.plan.targets;
        let mut measured = Vec::new();
        for (own, target) in
            targets.iter().enumerate().filter(|(_, target)| target.domain == plan.copies[0])
        {
            let like = |copy: usize| {
                targets.iter().position(|other| {
                    (Some(&other.domain), other.start) == (plan.copies.get(copy), target.start)
                })
            };
            let regions: [u8; MAX_COPIES] =
                std::array::from_fn(|copy| like(copy).unwrap_or(own) as u8);
            let first = pages
                .iter()
                .position(|page| *page == target.start)
                .context("a copy lacks its own memory")?;
            let offset =
                |address: u64| ((first * PAGE) as u32 + (address - target.start) as u32).into();
            let runs = target.measured_runs(target.start..target.start + self.size_of(target));
            measured.extend(runs.map(|run| Measured {
                start: offset(run.start),
                end: offset(run.end),
                regions,
            }));
        }
        Ok(measured)
    }

    /// The address of each of a copy's pages, by number.
    fn pages(&self, plan: &ReplicaPlan) -> Result<Vec<u64>> {
        let areas: Result<Vec<_>> =
            plan.areas.iter().map(|area| self.addresses(plan, area)).collect();
        Ok(areas?.into_iter().flat_map(pages_of).collect())
    }

    fn addresses(&self, plan: &ReplicaPlan, area: &Area) -> Result<Range<u64>> {
        let buffer = self.image.thread(self.system.name(plan.copies[0]))?.ipc_buffer_addr;
        match area.kind {
            Kind::Stack => self.stack(plan.copies[0]),
            Kind::IpcBuffer => Ok(buffer..buffer + PAGE as u64),
            _ => Ok(area.addresses.clone()),
        }
    }

    /// What a verifier needs to name a copy and an address.
    pub fn replicated(&self) -> Result<Vec<Replicated>> {
        let describe = |plan: &ReplicaPlan| {
            let mut symbols = self.plan.programs[plan.copies[0]].landmarks.clone();
            for area in &plan.areas {
                let Range { start, end } = self.addresses(plan, area)?;
                symbols.extend(area.name.map(|name| Symbol { name: name.into(), start, end }));
            }
            Ok(Replicated {
                copies: self.names_of_copies(plan),
                bytes: (plan.pages() * PAGE) as u64,
                symbols,
            })
        };
        self.plan.replicas.iter().map(describe).collect()
    }

    pub fn voter_claims(&self) -> Vec<VoterClaims> {
        let claims = |plan: &ReplicaPlan| VoterClaims {
            domain: self.system.name(plan.voter).into(),
            copies: self.names_of_copies(plan),
        };
        self.plan.replicas.iter().map(claims).collect()
    }

    fn names_of_copies(&self, plan: &ReplicaPlan) -> Vec<String> {
        plan.copies.iter().map(|copy| self.system.name(*copy).into()).collect()
    }
}
