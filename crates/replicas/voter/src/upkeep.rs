//! Finds damage before it has any effect, and rebuilds a copy that was outvoted.
//!
//! This work is done between events, a little at a time.

use core::mem::take;
use core::ops::Range;

use hydra_protocol::{PAGE, Remedy, Symptom};
use zerocopy::IntoBytes;

use crate::pages::SPARE;
use crate::sets::Copies;
use crate::words::same;
use crate::{Machine, NoMajority, Place, Registers, Resume, Rights, Voter};

/// The number of pages that are compared at each tick, whether they were written or not.
const SCRUB_PAGES: usize = 4;

/// The number of pages that are rebuilt at each tick, and after each event.
const REBUILD_PAGES: usize = 32;

/// The progress of scrubbing, checking and rebuilding.
#[derive(Default)]
pub struct Upkeep {
    /// The number of ticks since the last step of upkeep.
    pub ticks: u32,
    ticks_to_check: u32,
    next_to_scrub: usize,
    unbuilt: Range<usize>,
}

impl<M: Machine> Voter<'_, M> {
    #[inline]
    pub(crate) fn is_upkeep_due(&self) -> bool {
        self.upkeep.ticks > 0 || self.live != self.all()
    }

    /// Does the scrubbing, checking and rebuilding that is due.
    pub(crate) fn do_upkeep(&mut self) -> Result<(), NoMajority> {
        let ticks = take(&mut self.upkeep.ticks);
        self.upkeep.ticks_to_check = self.upkeep.ticks_to_check.saturating_sub(ticks);
        if ticks > 0 && self.live == self.all() {
            for _ in 0..SCRUB_PAGES {
                self.upkeep.next_to_scrub = (self.upkeep.next_to_scrub + 1) % self.ipc_page();
                self.repair_page(self.upkeep.next_to_scrub, Copies::NONE)?;
            }
            if self.upkeep.ticks_to_check == 0 {
                self.compare_state()?;
            }
        }
        if self.live != self.all() { self.rebuild() } else { Ok(()) }
    }

    /// Checks the voter's own sets for flipped bits. This is quick enough to precede every output.
    #[inline]
    pub(crate) fn check_own_state(&self) -> Result<(), NoMajority> {
        let pages = self.shared_pages();
        let is_intact = self.live.is_intact()
            && (pages.is_empty()
                || self.writable.is_intact(pages.clone()) && self.open.is_intact(pages));
        if is_intact { Ok(()) } else { Err(NoMajority::at(0, Symptom::Voter)) }
    }

    /// Records where an outvoted copy differs, before the others run on, and starts its rebuild.
    pub(crate) fn start_rebuilding(&mut self, copy: usize, cause: NoMajority) {
        let pair = Copies::NONE.with(copy).with(self.live.lowest());
        let in_data = self.find_difference(pair, REBUILD_PAGES);
        let address = in_data.unwrap_or(cause.address);
        self.note_divergence(NoMajority { copy: Some(copy), address, ..cause }, Remedy::Rebuilding);
        self.upkeep.unbuilt = 0..self.ipc_page();
    }

    fn rebuild(&mut self) -> Result<(), NoMajority> {
        for _ in 0..REBUILD_PAGES {
            match self.upkeep.unbuilt.next() {
                Some(page) => self.repair_page(page, self.all().except(self.live))?,
                None => return self.compare_state(),
            }
        }
        Ok(())
    }

    /// Compares the registers, and each page that was written since the last comparison. A copy
    /// whose other pages have been rebuilt receives those registers and pages, and so rejoins.
    fn compare_state(&mut self) -> Result<(), NoMajority> {
        let is_intact = self.settings.sum() == 0 && self.writable.is_intact(self.data_pages());
        if !is_intact {
            return Err(NoMajority::at(0, Symptom::Voter));
        }
        let joining = self.all().except(self.live);
        let registers = self.agree_on_registers()?;
        self.run_routine(self.settings.save.get())?;
        let mut pages = self.data_pages();
        while let Some(page) = self.writable.take_last(&mut pages) {
            self.repair_page(page, joining)?;
        }
        self.repair_page(self.ipc_page(), joining)?;
        self.close_shared_pages();
        self.live = joining.fold(self.live, Copies::with);
        self.run_routine(self.settings.load.get())?;
        // Each copy now repeats the system call in which it was stopped.
        self.round(&Resume::From(&registers))?;

        if self.live == self.all() {
            let mut pages = self.data_pages();
            while let Some(page) = self.writable.take_last(&mut pages) {
                self.set_rights(page, Rights::Read);
            }
            self.upkeep.ticks_to_check = self.settings.check_ticks.get();
            self.record_remedy(Remedy::Repaired);
        }
        Ok(())
    }

    fn agree_on_registers(&mut self) -> Result<Registers, NoMajority> {
        let mut all = [[0; _]; SPARE];
        let cause = NoMajority::at(0, Symptom::Registers);
        self.live.for_each(|copy| all[copy] = self.machine.registers(copy));
        let majority = self.live.majority(|a, b| same(&all[a], &all[b])).ok_or(cause)?;
        for copy in self.live.except(majority) {
            self.note_divergence(NoMajority { copy: Some(copy), ..cause }, Remedy::Repaired);
        }
        Ok(all[majority.lowest()])
    }

    /// Makes a page identical in the live copies and in the copies that are `behind`.
    fn repair_page(&mut self, page: usize, behind: Copies) -> Result<(), NoMajority> {
        let copies = behind.fold(self.live, Copies::with);
        if self.vote_on_page(copies, page) == Some(copies) {
            return Ok(());
        }
        self.restore_from_release(copies, page);
        // A page that nothing has written is current in every copy, so all of them may vote.
        let is_written = page == self.ipc_page() || self.writable.has(page);
        let voters = if is_written { self.live } else { copies };
        let majority = self.vote_on_page(voters, page);
        let cause = NoMajority::at(self.difference(voters, page), Symptom::Memory);
        let majority = majority.ok_or(cause)?;
        for copy in copies.except(majority) {
            self.machine.write(Place::Copy(copy, page), &self.buffers[majority.lowest()]);
        }
        voters.except(majority).for_each(|copy| self.note_damage(copy, cause.address, None));
        Ok(())
    }

    /// Restores code and measured bytes from the release, if at least one copy still agrees with
    /// the release. If none does, the release itself may be damaged, and that is left for attest to
    /// report.
    fn restore_from_release(&mut self, copies: Copies, page: usize) {
        self.read_copies(copies, page);
        self.read_release(page);
        let settings = self.settings;
        let is_constant = page < self.data_pages().start;
        let measured = measured_in(settings, page).map(|(bytes, regions)| (bytes, Some(regions)));
        for (bytes, regions) in measured.chain(is_constant.then_some((0..PAGE, None))) {
            let (buffers, [release]) = self.buffers.split_at_mut(SPARE) else { return };
            let release = &release.as_bytes()[bytes.clone()];
            let mut offsets = [None; SPARE];
            for copy in copies {
                let own = &buffers[copy].as_bytes()[bytes.clone()];
                offsets[copy] = own.iter().zip(release).position(|(a, b)| a != b);
            }
            if copies.into_iter().all(|copy| offsets[copy].is_some()) {
                continue;
            }
            let damaged = copies.filter_map(|copy| Some((copy, bytes.start + offsets[copy]?)));
            for (copy, _) in damaged.clone() {
                buffers[copy].as_mut_bytes()[bytes.clone()].copy_from_slice(release);
            }
            for (copy, offset) in damaged {
                // Record first, so that no report can show both repaired bytes and a clean record.
                let address = settings.address_of(page) + offset as u64;
                self.note_damage(copy, address, regions.map(|regions| regions[copy]));
                self.machine.write(Place::Copy(copy, page), &self.buffers[copy]);
                // On RISC-V a copy must flush its own instruction cache. A check makes it do so.
                self.upkeep.ticks_to_check = 0;
            }
        }
    }

    fn read_release(&mut self, page: usize) {
        match page < self.settings.first_blank.get() as usize {
            true => self.machine.read(Place::Release(page), &mut self.buffers[SPARE]),
            false => self.buffers[SPARE].0.fill(0),
        }
    }

    /// Returns the first address at which the copies' data differs, among the written pages and the
    /// first `unwritten` pages. Stacks are skipped, because almost any fault makes them differ.
    fn find_difference(&mut self, copies: Copies, unwritten: usize) -> Option<u64> {
        let stack = self.settings.area(self.ipc_page() - 1).map_or(0, |area| area.numbers().start);
        (self.data_pages().start..stack).find_map(|page| {
            let is_wanted = page - self.data_pages().start < unwritten || self.writable.has(page);
            (is_wanted && self.vote_on_page(copies, page) != Some(copies))
                .then(|| self.difference(copies, page))
        })
    }

    /// Records the loss of the majority, with whatever damage can still be located.
    pub(crate) fn record_failure(&mut self, mut cause: NoMajority, remedy: Remedy) {
        let live = self.live;
        let is_sound = cause.symptom != Symptom::Voter;
        if is_sound && cause.symptom != Symptom::Memory {
            cause.address = self.find_difference(live, usize::MAX).unwrap_or(cause.address);
        }
        self.live = Copies::NONE;
        self.note_divergence(cause, Remedy::Rebuilding);
        for page in (0..self.ipc_page()).filter(|_| is_sound) {
            if self.vote_on_page(self.all(), page) != Some(self.all()) {
                self.restore_from_release(self.all(), page);
            }
        }
        if remedy == Remedy::Restarted {
            self.live = self.all();
        }
        self.record_remedy(remedy);
    }

    /// Resets every copy's data to its initial contents. Measured bytes stay, as in any restart, so
    /// that a change that all copies made to them is still reported.
    pub(crate) fn reset_memory(&mut self) {
        self.close_shared_pages();
        for page in self.data_pages().start..=self.ipc_page() {
            self.read_copies(self.live, page);
            for copy in self.live {
                self.read_release(page);
                let (buffers, [fresh]) = self.buffers.split_at_mut(SPARE) else { return };
                for (bytes, _) in measured_in(self.settings, page) {
                    fresh.as_mut_bytes()[bytes.clone()]
                        .copy_from_slice(&buffers[copy].as_bytes()[bytes]);
                }
                self.machine.write(Place::Copy(copy, page), fresh);
            }
        }
    }
}

/// Returns the measured byte ranges of a page, each with its region's number in every copy.
fn measured_in(
    settings: &hydra_manifest::replicas::Replicas,
    page: usize,
) -> impl Iterator<Item = (Range<usize>, [u8; SPARE])> {
    let inside =
        move |offset: u32| (offset as usize).clamp(page * PAGE, (page + 1) * PAGE) - page * PAGE;
    let all = settings.measured.items().iter();
    all.map(move |bytes| (inside(bytes.start.get())..inside(bytes.end.get()), bytes.regions))
        .filter(|(bytes, _)| !bytes.is_empty())
}
