//! Tests stores to a page that has both tracked bytes and variables, on a model of one child.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hydra_locking::{
    Begin, Call, Group, Hardware, LockState, Locker, Mechanism, Reply, StoreHardware, Stores,
};
use hydra_manifest::{
    List, Locks, Region, STUB_BYTES, SharedPage, SharedPages, Span, Store, Writer,
};
use hydra_protocol::{Lock, PAGE, Status};
use zerocopy::FromZeros;

const DATA: u64 = 0x20_1000;
const FIRST_STUB: u64 = 0x7000_0000;
const STORES: [Store; 2] = [Store { pc: 0x100, next: 0x104 }, Store { pc: 0x200, next: 0x202 }];

/// The offsets of the tracked bytes. The second range is at the start of the second page.
const TRACKED: [Range<usize>; 2] = [13..19, PAGE..PAGE + 2];

struct Machine {
    pages: [[AtomicU64; PAGE / 8]; 2],
    writable: [bool; 2],
    saved: usize,
    pc: u64,
    is_running: bool,
}

impl Hardware for Machine {
    fn now_ns(&self) -> u64 {
        1
    }
    fn snapshot_pages(&self) -> usize {
        2
    }
    fn set_writable(&mut self, _: usize, frames: Range<usize>, writable: bool) {
        self.writable[frames].fill(writable);
    }
    fn save(&mut self, _: usize, _: usize, _: usize) {
        self.saved += 1;
    }
    fn restore(&mut self, _: usize, _: usize, _: usize) {}
    fn suspend(&mut self, _: u8) {}
    fn resume(&mut self, _: u8) {
        self.is_running = true;
    }
    fn stop(&mut self, _: u8) {}
}

impl StoreHardware for Machine {
    fn words(&self, _: usize, page: usize) -> &[AtomicU64; PAGE / 8] {
        &self.pages[page]
    }
    fn resume_at(&mut self, _: u8, pc: u64) {
        self.pc = pc;
        self.is_running = true;
    }
}

struct Rig {
    machine: Machine,
    lock_state: LockState<[Group; 1]>,
    locks: Box<Locks>,
    stores: Stores<'static>,
}

impl Rig {
    fn new() -> Self {
        let region = Region {
            start: DATA.into(),
            size: (2 * PAGE as u64).into(),
            frame_size: (PAGE as u32).into(),
            writers: 1.into(),
            ..Region::new_zeroed()
        };
        let mut locks = Box::new(Locks { slice: 8, ..Locks::new_zeroed() });
        locks.regions = List::new(&[region]).unwrap();
        locks.writers =
            List::new(&[Writer { start: DATA.into(), ..Writer::new_zeroed() }]).unwrap();

        let shared = Box::leak(Box::new(SharedPages::new_zeroed()));
        let page = |n: u16| SharedPage {
            index: u32::from(n).into(),
            measured: [n.into(), (n + 1).into()],
            ..SharedPage::new_zeroed()
        };
        let span = |bytes: Range<usize>| Span {
            of: (bytes.start / PAGE) as u8,
            start: ((bytes.start % PAGE) as u32).into(),
            end: ((bytes.end % PAGE) as u32).into(),
        };
        shared.pages = List::new(&[page(0), page(1)]).unwrap();
        shared.measured = List::new(&TRACKED.map(span)).unwrap();
        shared.stores[0] = [0.into(), 2.into()];
        shared.first_stub.set(FIRST_STUB);

        let pages = [const { [const { AtomicU64::new(0) }; _] }; _];
        Self {
            machine: Machine { pages, writable: [false; _], saved: 0, pc: 0, is_running: true },
            lock_state: LockState::new([Group::NEW]),
            locks,
            stores: Stores::new(shared, &STORES, vec![[0; _]; 2].leak()),
        }
    }

    fn with<T>(&mut self, act: impl FnOnce(&mut Stores, &mut Locker<Machine>) -> T) -> T {
        act(&mut self.stores, &mut self.lock_state.locker(&self.locks, &mut self.machine))
    }

    /// Faults until the store's pages are writable. Returns false if the child is stalled.
    fn reach(&mut self, bytes: &Range<usize>) -> bool {
        while let Some(offset) = bytes.clone().find(|at| !self.machine.writable[at / PAGE]) {
            self.machine.is_running = false;
            let pc = self.machine.pc;
            let address = DATA + offset as u64;
            assert!(self.with(|stores, locker| stores.trapped(locker, 0, pc, address)));
            if !self.machine.is_running {
                return false;
            }
        }
        assert_eq!(self.machine.pc, FIRST_STUB + STUB_BYTES);
        true
    }

    fn flip(&mut self, bytes: Range<usize>) {
        for at in bytes {
            self.machine.pages[at / PAGE][at % PAGE / 8].fetch_xor(1 << (at % 8 * 8), Relaxed);
        }
    }

    fn trap(&mut self) {
        let pc = self.machine.pc + 8;
        assert!(self.with(|stores, locker| stores.finished(locker, 0, pc)));
        assert_eq!((self.machine.pc, self.machine.writable), (0x202, [false; 2]));
    }

    /// Runs the second store of the program, which flips a bit of each of these bytes.
    fn store(&mut self, bytes: Range<usize>) {
        self.machine.pc = 0x200;
        assert!(self.reach(&bytes));
        self.flip(bytes);
        self.trap();
    }

    fn call(&mut self, call: Call) -> Reply {
        self.with(|stores, locker| {
            stores.close_all(locker);
            locker.call(call)
        })
    }

    /// Starts a measurement, and returns a bit for each page that was written since the last.
    fn freeze(&mut self, lock: Lock) -> u64 {
        let mechanism = Mechanism::of(lock).unwrap();
        let frames = [0.into(), 2.into()];
        self.call(Call::Begin(Begin { mechanism, regions: 1.into(), frames, hold_ns: 0.into() }));
        assert_eq!(self.call(Call::Freeze), Reply::Done);
        match self.call(Call::Collect) {
            Reply::Written { bits, .. } => bits,
            _ => 0,
        }
    }

    fn finish(&mut self) -> Status {
        let Reply::Ended(outcome) = self.call(Call::Finish) else { panic!("the run goes on") };
        Status::from_code(outcome.status).unwrap()
    }
}

#[test]
fn a_store_is_on_record_exactly_if_it_changed_a_tracked_byte_even_one_that_is_put_back() {
    let mut rig = Rig::new();
    for start in (0..24).chain(PAGE - 17..PAGE + 4) {
        for bytes in [1, 2, 8, 16].map(|length| start..start + length) {
            rig.store(bytes.clone());
            rig.store(bytes.clone());
            let hit = TRACKED.map(|run| u64::from(bytes.clone().any(|at| run.contains(&at))));
            assert_eq!(rig.freeze(Lock::CopyLazy), hit[0] | hit[1] << 1, "{bytes:?}");
            assert_eq!(rig.finish(), Status::Complete);
        }
    }
}

#[test]
fn a_measurement_that_comes_in_the_middle_of_a_store_misses_nothing() {
    // The child is preempted after its store, and before its trap.
    let mut rig = Rig::new();
    rig.machine.pc = 0x200;
    assert!(rig.reach(&(12..14)));
    rig.flip(12..14);
    assert_eq!(rig.freeze(Lock::CopyLazy), 1);
    rig.trap();
    rig.finish();

    // The child is preempted before its store, which must then not reach the page unsaved.
    rig.machine.pc = 0x200;
    assert!(rig.reach(&(12..14)));
    assert_eq!((rig.freeze(Lock::CopyLazy), rig.machine.writable[0]), (0, false));
    assert!(rig.reach(&(12..14)));
    assert_eq!(rig.machine.saved, 1);
}

#[test]
fn detect_is_disturbed_by_a_tracked_byte_and_not_by_a_variable() {
    for (bytes, status) in [(5..13, Status::Complete), (5..14, Status::Disturbed)] {
        let mut rig = Rig::new();
        rig.freeze(Lock::Detect);
        rig.store(bytes);
        assert_eq!(rig.finish(), status);
    }
}

#[test]
fn a_stalled_store_to_a_variable_leaves_no_record() {
    let mut rig = Rig::new();
    rig.freeze(Lock::All);
    rig.machine.pc = 0x200;
    assert!(!rig.reach(&(0..8)));
    rig.finish();
    assert!(rig.machine.is_running && !rig.machine.writable[0]);
    rig.store(0..8);
    assert_eq!(rig.freeze(Lock::All), 0);
}

#[test]
fn what_is_no_known_store_is_left_to_the_locker() {
    let mut rig = Rig::new();
    assert!(!rig.with(|stores, locker| stores.trapped(locker, 0, 0x104, DATA)));
    assert!(!rig.with(|stores, locker| stores.trapped(locker, 0, 0x100, DATA - 1)));
    assert!(!rig.with(|stores, locker| stores.finished(locker, 0, FIRST_STUB)));
    assert!(!rig.with(|stores, locker| stores.finished(locker, 0, FIRST_STUB + 32)));
    assert_eq!(rig.machine.writable, [false; 2]);
    assert_eq!([FIRST_STUB + 12, 0x300].map(|pc| rig.stores.in_program(0, pc)), [0x200, 0x300]);
}
