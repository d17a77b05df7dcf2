//! Makes the copies of a replicated domain identical, and moves their capabilities to the voter.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use anyhow::{Context, Result};
use hydra_files::{Replicated, Symbol};
use hydra_manifest::List;
use hydra_manifest::replicas::{self, FIRST_FRAME_SLOT, FIRST_REPLY_SLOT, Measured, Replicas};
use hydra_protocol::{MAX_COPIES, PAGE};
use zerocopy::IntoBytes;

use super::editor::{Editor, TOO_MANY_PARTS};
use super::replicas::{Area, Kind, ReplicaPlan, Routines, Stubs, Window};
use crate::capdl::{self, Cap, slot};
use crate::ranges::pages_of;

/// The offset in a copy's IPC buffer at which it saves its floating-point registers. seL4 uses only
/// the first quarter of that page.
const SAVE_AREA: u64 = 0x800;

impl<'a> Editor<'a> {
    /// Prepares each voter and its copies. `prints` says whether the kernel has a console.
    pub fn prepare_replicas(&mut self, prints: bool) -> Result<()> {
        let plans = take(&mut self.plan.replicas);
        for (number, plan) in (0..).zip(&plans) {
            let mut settings = self.settings(plan, number, prints)?;
            self.make_alike(plan, &mut settings).map_err(|error| plan.element.error(error))?;
            let table = self.hand_over(plan)?;
            let channels = |first: u32| {
                let ids = (0..62).filter(|id| table.contains_key(&(first + id)));
                ids.fold(0, |set, id| set | 1 << id)
            };
            settings.notifies.set(channels(slot::FIRST_NOTIFICATION));
            settings.calls.set(channels(slot::FIRST_ENDPOINT));
            settings.takes_calls = table.contains_key(&slot::INPUT).into();
            settings.checksum.set(settings.sum().wrapping_neg());

            let voter = self.system.name(plan.voter);
            let domain = self.system.name(plan.copies[0]);
            self.image.make_table(&plan.table(), table, voter)?;
            self.image.redirect_notifications(domain, voter)?;
            let window = Window::Settings.address(self.plan.architecture);
            self.image.write(voter, window, settings.as_bytes())?;
        }
        self.plan.replicas = plans;
        Ok(())
    }

    /// Gives every copy the first one's program, as the Microkit tool has filled it in, with its
    /// system calls sent to the voter. Notes the addresses of the two routines in `settings`.
    fn make_alike(&mut self, plan: &ReplicaPlan, settings: &mut Replicas) -> Result<()> {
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
        settings.save = stubs.save().into();
        settings.load = stubs.load().into();
        Ok(())
    }

    /// Takes every capability from the copies, and leaves their writable pages for the voter to
    /// map. Returns the voter's table of capabilities.
    fn hand_over(&mut self, plan: &ReplicaPlan) -> Result<BTreeMap<u32, Cap>> {
        let voter = self.system.name(plan.voter);
        let pages = self.pages(plan)?;
        let mut table = take(self.image.slots_mut(self.system.name(plan.copies[0]))?);
        table.remove(&slot::OWN_VSPACE);
        // A domain that takes no calls has its notification as its input. Drop that, since the
        // signals now go to the voter's own notification.
        table.retain(|slot, cap| *slot != slot::INPUT || cap.kind == capdl::Kind::Endpoint);
        for (id, copy) in plan.copies.iter().map(|copy| self.system.name(*copy)).enumerate() {
            // The first copy's reply object answers the peers, so the voter's own takes its place.
            let spare = match id {
                0 => self.image.slots_mut(voter)?.get(&slot::REPLY).copied(),
                _ => take(self.image.slots_mut(copy)?).remove(&slot::REPLY),
            };
            let spare = spare.context("a domain has no reply object")?;
            table.insert((FIRST_REPLY_SLOT + id as u64) as u32, spare);
            let window = Window::Copy(id).address(self.plan.architecture);
            self.image.open_window(voter, window, copy, &pages)?;
            let writable = plan.first(Kind::Data)..pages.len();
            for number in writable.filter(|number| *number != plan.first(Kind::IpcBuffer)) {
                let mapping = self.image.mapping(copy, pages[number])?;
                let slot = FIRST_FRAME_SLOT as u32 + (id * pages.len() + number) as u32;
                table.insert(slot, mapping.cap);
                self.image.defer(mapping);
            }
        }
        Ok(table)
    }

    /// Returns those of the voter's settings that do not depend on the edits above.
    fn settings(&self, plan: &ReplicaPlan<'a>, number: u8, prints: bool) -> Result<Replicas> {
        let thread = self.image.thread(self.system.name(plan.copies[0]))?;
        let request = &plan.request;
        let window = |window: Window| window.address(self.plan.architecture).into();
        let first = |kind: Kind| (plan.first(kind) as u32).into();
        let mut areas = Vec::new();
        let mut next = 0;
        for area in &plan.areas {
            let pages = area.pages() as u32;
            areas.push(replicas::Area {
                start: self.addresses(plan, area)?.start.into(),
                first: next.into(),
                pages: pages.into(),
                shared: area.shared.map_or(Ok(0), |map| map.number("vaddr"))?.into(),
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

    /// Returns the measured runs of a copy's memory, each with its region's number in every copy.
    fn measured(&self, plan: &ReplicaPlan) -> Result<Vec<Measured>> {
        let pages = self.pages(plan)?;
        let all = || self.plan.regions.iter();
        let mut measured = Vec::new();
        for (number, region) in all().enumerate().filter(|(_, r)| r.domain == plan.copies[0]) {
            let number_in = |copy: usize| {
                let domain = plan.copies.get(copy)?;
                all().position(|other| other.domain == *domain && other.start == region.start)
            };
            let regions: [u8; MAX_COPIES] =
                std::array::from_fn(|copy| number_in(copy).unwrap_or(number) as u8);
            let first = pages.iter().position(|page| *page == region.start);
            let first = first.context("a copy lacks its own memory")?;
            let offset =
                |address: u64| ((first * PAGE) as u32 + (address - region.start) as u32).into();
            for run in region.measured_runs(self.addresses_of(region)) {
                measured.push(Measured { start: offset(run.start), end: offset(run.end), regions });
            }
        }
        Ok(measured)
    }

    /// Returns the address of each of a copy's pages, by number.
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

    /// Returns what a verifier needs in order to name a copy and an address in it.
    pub fn replicated(&self) -> Result<Vec<Replicated>> {
        let describe = |plan: &ReplicaPlan| {
            let mut symbols = self.plan.programs[plan.copies[0]].named_ranges.clone();
            for area in &plan.areas {
                let Range { start, end } = self.addresses(plan, area)?;
                symbols.extend(area.name.map(|name| Symbol { name: name.into(), start, end }));
            }
            let bytes = (plan.pages() * PAGE) as u64;
            Ok(Replicated { copies: self.names_of_copies(plan), bytes, symbols })
        };
        self.plan.replicas.iter().map(describe).collect()
    }

    pub fn names_of_copies(&self, plan: &ReplicaPlan) -> Vec<String> {
        plan.copies.iter().map(|copy| self.system.name(*copy).into()).collect()
    }
}
