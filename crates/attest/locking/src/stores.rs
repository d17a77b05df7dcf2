//! Tracks symbols that share their page with ordinary variables.
//!
//! The MMU protects whole pages, so such a page stays write-protected for good, and every store to
//! it traps. The child then carries the store out itself. `hydra-image` has given it a read-only
//! stub for each store instruction of its program, which holds that instruction and a trap. The
//! fault handler makes the page writable and resumes the child at the stub. At the trap it protects
//! the page again, and compares the measured bytes with what they were.
//!
//! One instruction cannot both change a byte and put it back, so no change escapes the comparison.
//! The processor runs the instruction, so vector and atomic stores need no emulation.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use hydra_manifest::{MAX_CHILDREN, STUB_BYTES, SharedPage, SharedPages, Span, Store};
use hydra_protocol::PAGE;

use crate::{Hardware, Locker};

const WORD: usize = size_of::<u64>();

pub type Words = [u64; PAGE / WORD];

/// What [`Stores`] needs from the machine, besides the locker's hardware.
pub trait StoreHardware: Hardware {
    /// Returns the live words of a page of a region.
    fn words(&self, region: usize, page: usize) -> &[AtomicU64; PAGE / WORD];

    /// Lets a trapped child go on at another instruction, with its other registers unchanged.
    fn resume_at(&mut self, child: u8, pc: u64);
}

pub struct Stores<'a> {
    shared: &'a SharedPages,
    table: &'a [Store],
    /// For each shared page that is writable, its measured words from before the store.
    before: &'a mut [Words],
    /// For each child, the shared pages that are writable. A store can cross into a second page.
    writable: [[Option<u8>; 2]; MAX_CHILDREN],
    /// A bit for each child that has a writable shared page.
    busy: u64,
}

impl<'a> Stores<'a> {
    /// Returns the state at boot. `before` must have an entry for each shared page.
    pub fn new(shared: &'a SharedPages, table: &'a [Store], before: &'a mut [Words]) -> Self {
        Self { shared, table, before, writable: [[None; _]; _], busy: 0 }
    }

    /// Handles a write that the MMU did not permit, by having the child carry it out in a stub.
    ///
    /// Returns false, having done nothing, unless the write is to a shared page by an instruction
    /// that has a stub. The locker then treats it like any other write, which is on the safe side.
    pub fn trapped<H: StoreHardware>(
        &mut self,
        locker: &mut Locker<H>,
        child: u8,
        pc: u64,
        address: u64,
    ) -> bool {
        if self.stores_of(child).is_empty() {
            return false;
        }
        let Some(frame) = locker.frame_at(child, address) else { return false };
        let is_faulting_page =
            |page: &SharedPage| page.child == child && locker.frame_of(page) == frame;
        let Some(number) = self.shared.pages.items().iter().position(is_faulting_page) else {
            return false;
        };
        // A store faults in its stub if it crosses a page boundary, or its page was closed early.
        let find = || self.stores_of(child).binary_search_by_key(&pc, |store| store.pc.into()).ok();
        let Some(stub) = self.stub_at(child, pc).or_else(find) else { return false };

        if locker.admit_store(child, frame) {
            self.open(locker, child, number);
            let stub = self.shared.first_stub.get() + stub as u64 * STUB_BYTES;
            locker.hardware.resume_at(child, stub);
        }
        true
    }

    /// Handles a trap. If the trap ends a stub, resumes the child after its store and returns true.
    pub fn finished<H: StoreHardware>(
        &mut self,
        locker: &mut Locker<H>,
        child: u8,
        pc: u64,
    ) -> bool {
        let Some(stub) = self.stub_at(child, pc) else { return false };
        let trap = self.shared.first_stub.get() + (stub as u64 + 1) * STUB_BYTES - TRAP_BYTES;
        if pc != trap {
            return false;
        }
        self.close(locker, child);
        locker.hardware.resume_at(child, self.stores_of(child)[stub].next.into());
        true
    }

    /// Protects every shared page and notes the changes. Call this before each call to the locker.
    ///
    /// A child that has not yet run its store faults in the stub, and has the page opened again.
    #[inline]
    pub fn close_all<H: StoreHardware>(&mut self, locker: &mut Locker<H>) {
        while let Some(child) = self.busy.checked_ilog2() {
            self.close(locker, child as u8);
        }
    }

    /// Maps an address in a stub to the address of the program's store. Other addresses are kept.
    pub fn in_program(&self, child: u8, pc: u64) -> u64 {
        self.stub_at(child, pc).map_or(pc, |stub| self.stores_of(child)[stub].pc.into())
    }

    fn open<H: StoreHardware>(&mut self, locker: &mut Locker<H>, child: u8, number: usize) {
        if self.writable[usize::from(child)][1].is_some() {
            self.close(locker, child);
        }
        let pages = &mut self.writable[usize::from(child)];
        *pages = [Some(number as u8), pages[0]];
        self.busy |= 1 << child;

        let page = &self.shared.pages.items()[number];
        let (region, index) = location(page);
        let now = locker.hardware.words(region, index);
        for words in measured(self.shared, page).map(|bytes| words_of(&bytes)) {
            for (copy, word) in self.before[number][words.clone()].iter_mut().zip(&now[words]) {
                *copy = word.load(Ordering::Relaxed);
            }
        }
        locker.hardware.set_writable(region, index..index + 1, true);
    }

    #[inline(never)]
    fn close<H: StoreHardware>(&mut self, locker: &mut Locker<H>, child: u8) {
        self.busy &= !(1 << child);
        let numbers = core::mem::take(&mut self.writable[usize::from(child)]);
        for number in numbers.into_iter().flatten().map(usize::from) {
            let page = &self.shared.pages.items()[number];
            let (region, index) = location(page);
            // Protect the page before comparing, since the child may be running on another core.
            locker.hardware.set_writable(region, index..index + 1, false);
            let now = locker.hardware.words(region, index);
            if measured(self.shared, page).any(|bytes| differ(now, &self.before[number], bytes)) {
                locker.store_changed(locker.frame_of(page));
            }
        }
    }

    fn stores_of(&self, child: u8) -> &'a [Store] {
        let [first, count] = self.shared.stores[usize::from(child)].map(|n| n.get() as usize);
        &self.table[first..first + count]
    }

    /// Returns the index of the child's stub that contains this address.
    fn stub_at(&self, child: u8, pc: u64) -> Option<usize> {
        let index = (pc.checked_sub(self.shared.first_stub.get())? / STUB_BYTES) as usize;
        (index < self.stores_of(child).len()).then_some(index)
    }
}

/// The length of the trap that ends a stub.
const TRAP_BYTES: u64 = 4;

fn location(page: &SharedPage) -> (usize, usize) {
    (page.region.into(), page.index.get() as usize)
}

fn measured(shared: &SharedPages, page: &SharedPage) -> impl Iterator<Item = Range<usize>> {
    let [first, end] = page.measured.map(|index| usize::from(index.get()));
    let offsets = |span: &Span| span.start.get() as usize..span.end.get() as usize;
    shared.measured.items()[first..end].iter().map(offsets)
}

fn words_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start / WORD..bytes.end.div_ceil(WORD)
}

/// Returns whether any of these bytes has changed, ignoring other bytes in the same words.
fn differ(now: &[AtomicU64; PAGE / WORD], before: &Words, bytes: Range<usize>) -> bool {
    words_of(&bytes).any(|index| {
        let changed = now[index].load(Ordering::Relaxed) ^ before[index];
        let mut offsets = (index * WORD..).zip(changed.to_ne_bytes());
        changed != 0 && offsets.any(|(offset, bits)| bits != 0 && bytes.contains(&offset))
    })
}
