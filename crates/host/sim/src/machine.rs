//! The model under the real attester and locker: memory, an MMU, a clock and one writer.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use hydra_attest::Machine;
use hydra_files::Reference;
use hydra_locking::{Call, Group, Hardware, LockState, Page, Port, Reply, Source};
use hydra_manifest::{List, Locks, Policy, Region, Writer};
use hydra_protocol::{CrashRecord, Fault, Faults, Health, PAGE, Platform};

/// The time to read a page in the model, with any MAC. The figure is arbitrary, not measured.
const NS_PER_PAGE: u64 = 1000;

/// The one writer is child zero, and sees region `n` at `n` times this.
const REGION_STRIDE: u64 = 1 << 40;

#[derive(Clone, Copy)]
pub struct Byte {
    pub region: usize,
    pub offset: usize,
}

#[derive(Clone)]
pub struct Model {
    pub locks: Locks,
    pub memory: Memory,
    pub crashes: u32,
    /// The first voter's record of faults, once there has been one.
    pub faults: Option<Box<Faults>>,
    lock_state: LockState<Vec<Group>>,
    /// The bytes that the writer has yet to flip, and the pages to be read before it starts.
    writes: VecDeque<Byte>,
    pages_until_writes: usize,
}

/// The model's memory, MMU and clock. Pages and frames are keyed by region and number.
#[derive(Clone)]
pub struct Memory {
    now_ns: u64,
    pub shipped: Arc<Reference>,
    changed: BTreeMap<(usize, usize), Page>,
    writable_frames: HashSet<(usize, usize)>,
    snapshot: BTreeMap<usize, Page>,
    writer_runs: bool,
}

impl Model {
    pub fn new(shipped: Arc<Reference>) -> Self {
        let mut regions = Vec::new();
        let mut writers = Vec::new();
        let mut frames = 0;
        for (number, region) in shipped.regions().iter().enumerate() {
            regions.push(Region {
                start: region.start.into(),
                size: (region.end - region.start).into(),
                window: 0.into(),
                frame_size: (region.page_size as u32).into(),
                first_frame: (frames as u32).into(),
                writers: u64::from(region.writable).into(),
                users: 1.into(),
            });
            frames += region.bytes.len() / region.page_size;
            writers.push(Writer {
                child: 0,
                region: number as u8,
                executable: 0,
                start: (number as u64 * REGION_STRIDE).into(),
                first_capability: 0.into(),
            });
        }
        let locks = Locks {
            executable: 0.into(),
            regions: List::new(&regions).expect("a reference's regions fit"),
            writers: List::new(&writers).expect("one writer for each fits"),
            policy: Policy::Stall as u8,
            slice: 32,
            start_unmapped: 0,
        };
        Self {
            locks,
            memory: Memory {
                now_ns: 1,
                shipped,
                changed: BTreeMap::new(),
                writable_frames: HashSet::new(),
                snapshot: BTreeMap::new(),
                writer_runs: true,
            },
            crashes: 0,
            faults: None,
            lock_state: LockState::new(vec![Group::NEW; Group::count(frames)]),
            writes: VecDeque::new(),
            pages_until_writes: 0,
        }
    }

    /// Returns the crash record. Every crash is a null-pointer write, early in the first region.
    pub fn crash(&self) -> CrashRecord {
        match self.memory.shipped.regions().first().filter(|_| self.crashes != 0) {
            Some(code) => CrashRecord {
                fault: Fault::Write as u8,
                pc: (code.start + 0x24).into(),
                ..CrashRecord::default()
            },
            None => CrashRecord::default(),
        }
    }

    pub fn advance_to(&mut self, now_ns: u64) {
        self.memory.now_ns = self.memory.now_ns.max(now_ns);
        self.lock_state.locker(&self.locks, &mut self.memory).tick();
        self.run_writer();
    }

    pub fn schedule(&mut self, writes: Vec<Byte>, after_pages: usize) {
        self.writes.extend(writes);
        self.pages_until_writes = after_pages;
        self.run_writer();
    }

    /// Stops the writer, which forgets what it had yet to write.
    pub fn halt(&mut self) -> bool {
        let is_halted = self.lock_state.locker(&self.locks, &mut self.memory).halt(1);
        self.writes.retain(|_| !is_halted);
        is_halted
    }

    pub fn release(&mut self) {
        self.lock_state.locker(&self.locks, &mut self.memory).restarted(0);
    }

    fn run_writer(&mut self) {
        while self.pages_until_writes == 0
            && self.memory.writer_runs
            && let Some(&byte) = self.writes.front()
        {
            let frame = byte.offset / self.memory.shipped.regions()[byte.region].page_size;
            if self.memory.writable_frames.contains(&(byte.region, frame)) {
                self.memory.flip(byte);
                self.writes.pop_front();
            } else {
                self.memory.writer_runs = false;
                let address = byte.region as u64 * REGION_STRIDE + byte.offset as u64;
                self.lock_state.locker(&self.locks, &mut self.memory).write_trapped(0, address);
            }
        }
    }
}

impl Port for Model {
    fn call(&mut self, call: Call) -> Reply {
        let reply = self.lock_state.locker(&self.locks, &mut self.memory).call(call);
        self.run_writer();
        reply
    }

    fn read(&mut self, source: Source, first_page: usize, pages: &mut [Page]) {
        for (number, page) in (first_page..).zip(pages) {
            *page = match source {
                Source::Region(region) => *self.memory.page(region, number),
                Source::Snapshot => self.memory.snapshot[&number],
            };
            self.memory.now_ns += NS_PER_PAGE;
            self.pages_until_writes = self.pages_until_writes.saturating_sub(1);
            self.run_writer();
        }
    }
}

impl Machine for Model {
    const PLATFORM: Platform = Platform::Simulator;

    fn now_ns(&self) -> u64 {
        self.memory.now_ns
    }

    fn health(&mut self) -> Health {
        Health { crashes: self.crashes.into(), ..Health::default() }
    }

    fn faults(&self, voter: u8) -> Option<Faults> {
        self.faults.as_deref().copied().filter(|_| voter == 0)
    }
}

impl Hash for Memory {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.now_ns, &self.changed).hash(state);
    }
}

impl Memory {
    pub fn flip(&mut self, Byte { region, offset }: Byte) {
        let mut page = *self.page(region, offset / PAGE);
        page[offset % PAGE] ^= 1;
        self.set_page(region, offset / PAGE, page);
    }

    pub fn set_page(&mut self, region: usize, page: usize, bytes: Page) {
        self.changed.insert((region, page), bytes);
    }

    pub fn page(&self, region: usize, page: usize) -> &Page {
        let shipped = &self.shipped.regions()[region].bytes.as_chunks().0[page];
        self.changed.get(&(region, page)).unwrap_or(shipped)
    }
}

impl Hardware for Memory {
    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn snapshot_pages(&self) -> usize {
        usize::MAX
    }

    fn set_writable(&mut self, region: usize, frames: Range<usize>, writable: bool) {
        for frame in frames {
            match writable {
                true => self.writable_frames.insert((region, frame)),
                false => self.writable_frames.remove(&(region, frame)),
            };
        }
    }

    fn save(&mut self, region: usize, page: usize, slot: usize) {
        self.snapshot.insert(slot, *self.page(region, page));
    }

    fn restore(&mut self, region: usize, page: usize, slot: usize) {
        self.changed.insert((region, page), self.snapshot[&slot]);
    }

    fn suspend(&mut self, _: u8) {
        self.writer_runs = false;
    }

    fn resume(&mut self, _: u8) {
        self.writer_runs = true;
    }

    fn stop(&mut self, _: u8) {
        unreachable!("the simulator's policy is to stall")
    }
}
