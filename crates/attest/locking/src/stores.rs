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

/// The words of one page.
pub type Words = [u64; PAGE / WORD];

/// What carrying out stores needs besides the locker's hardware.
pub trait StoreHardware: Hardware {
    /// A page of a region, as it is now.
    fn words(&self, region: usize, page: usize) -> &[AtomicU64; PAGE / WORD];

    /// Lets a trapped child go on at another instruction, with its other registers unchanged.
    fn resume_at(&mut self, child: u8, pc: u64);
}

/// The stores that are under way.
pub struct Stores<'a> {
    shared: &'a SharedPages,
    table: &'a [Store],
    /// For each shared page that is writable, its measured words from before the store.
    before: &'a mut [Words],
    /// For each child, the shared pages that are writable. A store can cross into a second page.
    writable: [[Option<u8>; 2]; MAX_CHILDREN],
    /// A bit for each child that has any.
    busy: u64,
}

impl<'a> Stores<'a> {
    /// The state at boot. `before` has an entry for each shared page.
    pub fn new(shared: &'a SharedPages, table: &'a [Store], before: &'a mut [Words]) -> Self {
        Self { shared, table, before, writable: [[None; _]; _], busy: 0 }
    }

    /// Takes a write that the MMU would not permit, and has the child carry it out.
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
        if self.of(child).is_empty() {
            return false;
        }
        let Some(frame) = locker.frame_at(child, address) else { return false };
        let is_it = |page: &SharedPage| page.child == child && locker.frame_of(page) == frame;
        let Some(number) = self.shared.pages.items().iter().position(is_it) else { return false };
        // A store faults in its stub if it crosses into another page, or if its page was closed early.
        let find = || self.of(child).binary_search_by_key(&pc, |store| store.pc.into()).ok();
        let Some(stub) = self.stub_at(child, pc).or_else(find) else { return false };

        if locker.admit_store(child, frame) {
            self.open(locker, child, number);
            let stub = self.shared.first_stub.get() + stub as u64 * STUB_BYTES;
            locker.hardware.resume_at(child, stub);
        }
        true
    }

    /// Takes a trap. Returns true if it ends a stub, and then lets the child go on after its store.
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
        locker.hardware.resume_at(child, self.of(child)[stub].next.into());
        true
    }

    /// Protects every shared page, and notes the changes. Call this before the locker serves a call.
    ///
    /// A child that has not yet run its store faults in the stub, and has the page opened again.
    #[inline]
    pub fn close_all<H: StoreHardware>(&mut self, locker: &mut Locker<H>) {
        while let Some(child) = self.busy.checked_ilog2() {
            self.close(locker, child as u8);
        }
    }

    /// The instruction of the program that `pc` stands for. That is `pc` itself outside the stubs.
    pub fn in_program(&self, child: u8, pc: u64) -> u64 {
        self.stub_at(child, pc).map_or(pc, |stub| self.of(child)[stub].pc.into())
    }

    fn open<H: StoreHardware>(&mut self, locker: &mut Locker<H>, child: u8, number: usize) {
        if self.writable[usize::from(child)][1].is_some() {
            self.close(locker, child);
        }
        let pages = &mut self.writable[usize::from(child)];
        *pages = [Some(number as u8), pages[0]];
        self.busy |= 1 << child;

        let page = &self.shared.pages.items()[number];
        let (region, index) = place(page);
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
            let (region, index) = place(page);
            // The comparison must follow this, since the child may be running on another core.
            locker.hardware.set_writable(region, index..index + 1, false);
            let now = locker.hardware.words(region, index);
            if measured(self.shared, page).any(|bytes| differ(now, &self.before[number], bytes)) {
                locker.store_changed(locker.frame_of(page));
            }
        }
    }

    fn of(&self, child: u8) -> &'a [Store] {
        let [first, count] = self.shared.stores[usize::from(child)].map(|n| n.get() as usize);
        &self.table[first..first + count]
    }

    /// The index of the child's stub that has this address.
    fn stub_at(&self, child: u8, pc: u64) -> Option<usize> {
        let index = (pc.checked_sub(self.shared.first_stub.get())? / STUB_BYTES) as usize;
        (index < self.of(child).len()).then_some(index)
    }
}

/// The length of the trap that ends a stub.
const TRAP_BYTES: u64 = 4;

/// The page's region, and its index there.
fn place(page: &SharedPage) -> (usize, usize) {
    (page.region.into(), page.index.get() as usize)
}

/// The offsets of a page's measured bytes.
fn measured(shared: &SharedPages, page: &SharedPage) -> impl Iterator<Item = Range<usize>> {
    let [first, end] = page.measured.map(|index| usize::from(index.get()));
    let offsets = |span: &Span| span.start.get() as usize..span.end.get() as usize;
    shared.measured.items()[first..end].iter().map(offsets)
}

/// The indices of the words that hold any of these bytes.
fn words_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start / WORD..bytes.end.div_ceil(WORD)
}

/// Whether any of these bytes has changed. Their neighbours in the same word may have.
fn differ(now: &[AtomicU64; PAGE / WORD], before: &Words, bytes: Range<usize>) -> bool {
    words_of(&bytes).any(|index| {
        let changed = now[index].load(Ordering::Relaxed) ^ before[index];
        let mut offsets = (index * WORD..).zip(changed.to_ne_bytes());
        changed != 0 && offsets.any(|(offset, bits)| bits != 0 && bytes.contains(&offset))
    })
}
