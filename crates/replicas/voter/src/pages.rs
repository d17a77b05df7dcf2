//! Opens pages to the copies, and carries shared memory in and out.
//!
//! A copy's own pages start read-only, so that first writes show which pages to compare. In place
//! of each shared page, a copy has a private page that starts closed, which means unmapped. The
//! voter's work therefore depends only on the pages in use.

use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use hydra_protocol::{MAX_COPIES, Symptom};

use crate::sets::Copies;
use crate::words::{Lines, first_difference, merge, same};
use crate::{Machine, NoMajority, Place, Rights, Voter};

/// The index of the buffer that belongs to no copy.
pub const SPARE: usize = MAX_COPIES;

/// With more shared pages open than this, it is cheaper to close them all than to refresh them.
const MOST_OPEN: usize = 32;

/// Limits a refresh, so that a peer that never stops writing cannot keep the copies from running.
const MOST_PASSES: usize = 3;

impl<M: Machine> Voter<'_, M> {
    pub(crate) fn ipc_page(&self) -> usize {
        self.settings.ipc_buffer.get() as usize
    }

    /// Returns a copy's own writable pages, except its IPC buffer, which is never closed.
    pub(crate) fn data_pages(&self) -> Range<usize> {
        self.settings.first_data.get() as usize..self.ipc_page()
    }

    pub(crate) fn shared_pages(&self) -> Range<usize> {
        self.ipc_page() + 1..self.settings.pages.get() as usize
    }

    /// Returns whether a trapped access would have been legal in the unreplicated domain.
    pub(crate) fn can_open(&self, address: u64, is_write: bool) -> bool {
        let Some(page) = self.settings.page_at(address) else { return false };
        if is_write {
            let is_writable = self.settings.area(page).is_some_and(|area| area.writable != 0);
            is_writable && page != self.ipc_page() && !self.writable.has(page)
        } else {
            self.shared_pages().contains(&page) && !self.open.has(page)
        }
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
                self.give_page(page);
            }
            self.set_rights(page, if is_write { Rights::Write } else { Rights::Read });
            // The pages that the copies opened earlier must not be staler than this one.
            if is_watched {
                self.refresh();
            }
        } else {
            self.set_rights(page, Rights::Write);
        }
        Ok(())
    }

    /// Leaves one shared page writable at a time, so that peers see pages change in the program's
    /// order. The exception is a store that straddles two pages, and needs both.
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
        // Send the very buffer that was compared, so that a later bit flip in a copy cannot escape.
        let mut next = Some(last);
        while let Some(page) = next {
            for line in self.vote_on_output(page)? {
                let [shared, seen] =
                    [Place::Shared(page), Place::Seen(page)].map(|place| self.machine.words(place));
                merge(shared, seen, &self.buffers[self.live.lowest()], line);
            }
            next = self.writable.take_last(&mut earlier);
        }
        Ok(())
    }

    /// Votes on a shared page. Returns the lines that the copies have changed, and leaves the
    /// agreed bytes of those in each live copy's buffer.
    fn vote_on_output(&mut self, page: usize) -> Result<Lines, NoMajority> {
        // Setting a copy aside overwrites the buffers, so the remaining copies then vote again.
        loop {
            let changed_by =
                |copy| self.machine.compare(Place::Copy(copy, page), Place::Seen(page));
            let changed = Lines(self.live.fold(0, |all, copy| all | changed_by(copy).0));
            for copy in self.live {
                let words = self.machine.words(Place::Copy(copy, page));
                changed.for_each(|line| self.buffers[copy].load_line(words, line));
            }
            let agree = |a: usize, b: usize| {
                { changed }.all(|line| same(self.buffers[a].line(line), self.buffers[b].line(line)))
            };
            if self.live.majority(agree) == Some(self.live) {
                return Ok(changed);
            }
            let majority = self.vote_on_page(self.live, page);
            let address = self.difference(self.live, page);
            self.follow_vote(majority, NoMajority::at(address, Symptom::Output))?;
        }
    }

    /// Gives the copies what peers have written to the open shared pages.
    #[inline]
    pub(crate) fn fetch_input(&mut self) {
        if !self.shared_pages().is_empty() {
            let pages = self.shared_pages();
            if pages.len() > MOST_OPEN && self.open.count(pages) > MOST_OPEN {
                self.close_shared_pages();
            }
            self.refresh();
        }
    }

    /// Rereads the open shared pages until a pass finds no change, so that they are consistent.
    fn refresh(&mut self) {
        for pass in 1..=MOST_PASSES {
            let mut pages = self.shared_pages();
            let mut has_changed = false;
            while let Some(page) = self.open.take_last(&mut pages) {
                fence(Ordering::SeqCst);
                let changed = self.machine.compare(Place::Shared(page), Place::Seen(page));
                has_changed |= changed.0 != 0;
                if changed.0 != 0 && pass == MOST_PASSES {
                    // No pass will check this one, so read the page in order from its start. A
                    // queue's entries are then at least as new as its indices.
                    self.machine.read(Place::Shared(page), &mut self.buffers[SPARE]);
                    self.give_page(page);
                } else {
                    changed.for_each(|line| self.fetch_line(page, line));
                }
            }
            if !has_changed || self.settings.has_concurrent_peers == 0 {
                return;
            }
        }
    }

    fn fetch_line(&mut self, page: usize, line: usize) {
        self.buffers[SPARE].load_line(self.machine.words(Place::Shared(page)), line);
        let give = |place| self.buffers[SPARE].store_line(self.machine.words(place), line);
        self.live.for_each(|copy| give(Place::Copy(copy, page)));
        give(Place::Seen(page));
    }

    /// Writes the spare buffer to the live copies' versions of a shared page.
    fn give_page(&mut self, page: usize) {
        for place in self.live.map(|copy| Place::Copy(copy, page)).chain([Place::Seen(page)]) {
            self.machine.write(place, &self.buffers[SPARE]);
        }
    }

    /// Closes all shared pages. Each is fetched whole at its next use, which repairs any damage.
    pub(crate) fn close_shared_pages(&mut self) {
        let mut pages = self.shared_pages();
        while let Some(page) = self.open.take_last(&mut pages) {
            self.set_rights(page, Rights::None);
        }
    }

    /// Sets a page's rights in every copy, so that a copy that rejoins has the same rights.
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

    /// Returns the first address at which the copies' buffers of `page` differ, or zero.
    pub(crate) fn difference(&self, copies: Copies, page: usize) -> u64 {
        let first = &self.buffers[copies.lowest()];
        let offset = copies.filter_map(|copy| first_difference(first, &self.buffers[copy])).min();
        offset.map_or(0, |offset| self.settings.address_of(page) + offset as u64)
    }
}
