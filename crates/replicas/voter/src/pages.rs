//! Opens pages to the copies, and carries shared memory in and out.
//!
//! Their own pages start read-only, so a first write shows which must be compared. In place of each
//! shared page, each copy has a private one, which starts closed. So the work follows the pages in use.

use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use hydra_protocol::{MAX_COPIES, Symptom};

use crate::sets::Copies;
use crate::words::{first_difference, merge};
use crate::{Machine, NoMajority, Place, Rights, Voter};

/// The buffer that is no copy's.
pub const SPARE: usize = MAX_COPIES;

/// With more shared pages open than this, it is cheaper to close them all than to refresh them.
const MOST_OPEN: usize = 32;

/// A peer that never stops writing must not keep the copies from running.
const MOST_PASSES: usize = 3;

impl<M: Machine> Voter<'_, M> {
    pub(crate) fn ipc_page(&self) -> usize {
        self.settings.ipc_buffer.get() as usize
    }

    /// A copy's own writable pages, without its IPC buffer, which is never closed.
    pub(crate) fn data_pages(&self) -> Range<usize> {
        self.settings.first_data.get() as usize..self.ipc_page()
    }

    pub(crate) fn shared_pages(&self) -> Range<usize> {
        self.ipc_page() + 1..self.settings.pages.get() as usize
    }

    /// Whether the domain itself could have made an access that has stopped a copy.
    pub(crate) fn can_open(&self, address: u64, is_write: bool) -> bool {
        self.settings.page_at(address).is_some_and(|page| match is_write {
            true => {
                self.settings.area(page).is_some_and(|area| area.writable != 0)
                    && page != self.ipc_page()
                    && !self.writable.has(page)
            }
            false => self.shared_pages().contains(&page) && !self.open.has(page),
        })
    }

    pub(crate) fn open_page(
        &mut self,
        pc: u64,
        address: u64,
        is_write: bool,
    ) -> Result<(), NoMajority> {
        let page = self.settings.page_at(address).filter(|_| self.can_open(address, is_write));
        let page = page.ok_or(NoMajority::at(pc, Symptom::CommonCrash))?;
        if self.shared_pages().contains(&page) {
            let is_watched = self.settings.has_concurrent_peers != 0;
            if is_watched {
                self.check_own_state()?;
                self.send_output()?;
            }
            if is_watched && is_write {
                self.keep_writes_in_order(pc, page);
            }
            if !self.open.has(page) {
                self.machine.read(Place::Shared(page), &mut self.buffers[SPARE]);
                self.hand_in(page);
            }
            self.set_rights(page, if is_write { Rights::Write } else { Rights::Read });
            // What it read before must be no older than this page.
            if is_watched {
                self.refresh();
            }
        } else {
            self.set_rights(page, Rights::Write);
        }
        Ok(())
    }

    /// Leaves one shared page writable at a time, so that peers see pages change in the program's
    /// order. One store may lie across two pages, and needs both.
    fn keep_writes_in_order(&mut self, pc: u64, page: usize) {
        let (last_pc, last) = self.last_write;
        let mut pages = self.shared_pages();
        while let Some(other) = self.writable.take_last(&mut pages) {
            if (pc, other, other.abs_diff(page)) != (last_pc, last, 1) {
                self.set_rights(other, Rights::Read);
            }
        }
        self.last_write = (pc, page);
    }

    /// Passes on what the copies have written to shared memory, if they agree on all of it.
    #[inline]
    pub(crate) fn send_output(&mut self) -> Result<(), NoMajority> {
        let mut pages = self.shared_pages();
        match self.writable.take_last(&mut pages) {
            Some(last) => self.send_pages(last, pages),
            None => Ok(()),
        }
    }

    fn send_pages(&mut self, last: usize, mut earlier: Range<usize>) -> Result<(), NoMajority> {
        let mut unchecked = earlier.clone();
        while let Some(page) = self.writable.take_last(&mut unchecked) {
            self.vote_on_output(page)?;
        }
        // A page leaves from the very buffer that was compared, so a later flip in a copy cannot.
        let mut next = Some(last);
        while let Some(page) = next {
            self.vote_on_output(page)?;
            self.machine.read(Place::Seen(page), &mut self.buffers[SPARE]);
            let agreed = &self.buffers[self.live.lowest()];
            merge(self.machine.words(Place::Shared(page)), &self.buffers[SPARE], agreed);
            self.machine.write(Place::Seen(page), agreed);
            next = self.writable.take_last(&mut earlier);
        }
        Ok(())
    }

    /// Leaves the page in each live copy's buffer.
    fn vote_on_output(&mut self, page: usize) -> Result<(), NoMajority> {
        // To set a copy aside takes the buffers, so the others then vote again.
        loop {
            match self.vote_on_page(self.live, page) {
                Some(all) if all == self.live => return Ok(()),
                majority => self.follow(
                    majority,
                    NoMajority::at(self.difference(self.live, page), Symptom::Output),
                )?,
            }
        }
    }

    /// Shows the copies what peers have written since.
    #[inline]
    pub(crate) fn fetch_input(&mut self) {
        if !self.shared_pages().is_empty() {
            if self.open.count(self.shared_pages()) > MOST_OPEN {
                self.close_shared_pages();
            }
            self.refresh();
        }
    }

    /// A pass that finds no change shows that the open pages are as they were at one instant.
    fn refresh(&mut self) {
        for _ in 0..MOST_PASSES {
            let mut pages = self.shared_pages();
            let mut has_changed = false;
            while let Some(page) = self.open.take_last(&mut pages) {
                fence(Ordering::SeqCst);
                self.machine.read(Place::Shared(page), &mut self.buffers[SPARE]);
                self.machine.read(Place::Seen(page), &mut self.buffers[0]);
                if !self.buffers[SPARE].is_same(&self.buffers[0]) {
                    self.hand_in(page);
                    has_changed = true;
                }
            }
            if !has_changed || self.settings.has_concurrent_peers == 0 {
                return;
            }
        }
    }

    /// Gives the copies the spare buffer as a shared page.
    fn hand_in(&mut self, page: usize) {
        for place in self.live.map(|copy| Place::Copy(copy, page)).chain([Place::Seen(page)]) {
            self.machine.write(place, &self.buffers[SPARE]);
        }
    }

    /// Each is then fetched whole at its next use, so no damage in one lasts.
    pub(crate) fn close_shared_pages(&mut self) {
        let mut pages = self.shared_pages();
        while let Some(page) = self.open.take_last(&mut pages) {
            self.set_rights(page, Rights::None);
        }
    }

    /// For every copy, so that one which rejoins has the same.
    #[inline(never)]
    pub(crate) fn set_rights(&mut self, page: usize, rights: Rights) {
        self.all().for_each(|copy| self.machine.set_rights(copy, page, rights));
        self.writable.set(page, rights == Rights::Write);
        self.open.set(page, rights != Rights::None);
    }

    #[inline(never)]
    pub(crate) fn read_copies(&mut self, copies: Copies, page: usize) {
        copies.for_each(|copy| self.machine.read(Place::Copy(copy, page), &mut self.buffers[copy]));
    }

    /// Reads a page of some copies into their buffers, and returns those that agree.
    #[inline(never)]
    pub(crate) fn vote_on_page(&mut self, copies: Copies, page: usize) -> Option<Copies> {
        self.read_copies(copies, page);
        copies.majority(|a, b| self.buffers[a].is_same(&self.buffers[b]))
    }

    /// The first address at which their buffers then differ, or zero.
    pub(crate) fn difference(&self, copies: Copies, page: usize) -> u64 {
        let first = &self.buffers[copies.lowest()];
        let offset = copies.filter_map(|copy| first_difference(first, &self.buffers[copy])).min();
        offset.map_or(0, |offset| self.settings.address_of(page) + offset as u64)
    }
}
