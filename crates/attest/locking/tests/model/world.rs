//! The model's machine: three pages in two regions, two writers, an MMU and a clock.
//!
//! A page holds one number, twice. Every write makes it a new one, so a page that changes between
//! the reads of its halves comes out torn.

use std::cell::Cell;
use std::ops::Range;

use hydra_locking::{Call, Group, Hardware, LockState, Mechanism, Page, Port, Reply, Run, Source};
use hydra_manifest::{List, Locks, Policy, Region, Writer};
use hydra_protocol::{Consistency, Extent, Lock, PAGE, Query, RegionSet, Selection, Status};

const PAGES: usize = 3;
const WRITERS: usize = 2;

/// How many actions the writers may take in one run, besides retrying a stalled write.
const ACTIONS: usize = 3;

/// Region 0 has the first two pages, and region 1 the third.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Small frames, read one at a time.
    Small,
    /// Small frames, read two at a time.
    Batched,
    /// Region 0 is one large frame, read in two parts.
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    No,
    Unlocked,
    /// The verifier vanishes.
    Forgotten,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    None,
    IgnoresLock,
    ChecksBeforeReading,
    LosesWrittenFrames,
    LeavesFramesOpen,
    RestoresNothing,
    NeverTicks,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub lock: Lock,
    pub mechanism: Mechanism,
    pub layout: Layout,
    /// Whether every page has been written before the run, so that the sweep has work.
    pub starts_open: bool,
    pub order: Option<[usize; PAGES]>,
    pub incremental: bool,
    pub hold: Hold,
    pub pivot: u32,
    pub snapshot_pages: usize,
    pub policy: Policy,
    pub defect: Defect,
}

impl Options {
    pub fn new(lock: Lock, mechanism: Mechanism) -> Self {
        Self {
            lock,
            mechanism,
            layout: Layout::Small,
            starts_open: false,
            order: None,
            incremental: false,
            hold: Hold::No,
            pivot: 0,
            snapshot_pages: 0,
            policy: Policy::Stall,
            defect: Defect::None,
        }
    }

    pub fn query(&self) -> Query {
        let mut query = Query::new(Selection::Regions(RegionSet(0b11)));
        query.lock = self.lock;
        query.pivot = self.pivot;
        query.shuffle = self.order.is_some();
        query.hold_ms = (self.hold != Hold::No).into();
        query.incremental = self.incremental.then_some(1);
        query
    }

    pub fn frames(&self) -> usize {
        self.frame_of(PAGES - 1) + 1
    }

    fn frame_of(&self, page: usize) -> usize {
        if self.layout == Layout::Large { page / 2 } else { page }
    }

    pub fn locks(&self) -> Locks {
        let region = |first: usize, pages: usize, frame_pages: usize| Region {
            start: ((first * PAGE) as u64).into(),
            size: ((pages * PAGE) as u64).into(),
            window: 0.into(),
            frame_size: ((frame_pages * PAGE) as u32).into(),
            first_frame: (self.frame_of(first) as u32).into(),
            writers: 0b11.into(),
            users: 0b11.into(),
        };
        let regions =
            [region(0, 2, if self.layout == Layout::Large { 2 } else { 1 }), region(2, 1, 1)];
        let writers = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(child, region): (u8, u8)| {
            let start = regions[usize::from(region)].start;
            Writer { child, region, executable: 0, start, first_capability: 0.into() }
        });
        let regions = List::new(&regions).unwrap();
        let writers = List::new(&writers).unwrap();
        Locks {
            regions,
            writers,
            executable: 0.into(),
            policy: self.policy as u8,
            slice: 1,
            start_unmapped: 0,
        }
    }
}

/// One path through the tree of choices: each choice made, and how many there were to make.
#[derive(Debug, Default)]
pub struct Choices {
    path: Vec<(usize, usize)>,
    depth: usize,
}

impl Choices {
    fn choose(&mut self, count: usize) -> usize {
        if self.depth == self.path.len() {
            self.path.push((0, count));
        }
        self.depth += 1;
        self.path[self.depth - 1].0
    }

    pub fn advance(&mut self) -> bool {
        self.depth = 0;
        while let Some((made, count)) = self.path.pop() {
            if made + 1 < count {
                self.path.push((made + 1, count));
                return true;
            }
        }
        false
    }
}

#[derive(Default)]
pub struct Record {
    pub outcome: Consistency,
    pub result: [[u8; 2]; PAGES],
    /// Memory after each change, with the time.
    pub history: Vec<(u64, [u8; PAGES])>,
    /// The frame and time of each half page read.
    pub reads: Vec<(usize, u64)>,
    pub last_save: u64,
    pub hold_end: u64,
    pub stopped: bool,
    pub stalled_after_freeze: bool,
    pub writes_during_run: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Thread {
    Running,
    /// The thread has trapped on a write to this page, and retries it once resumed.
    Trapped(usize),
    Resumed(usize),
    Suspended,
    Down,
}

struct Machine<'a> {
    options: &'a Options,
    clock: Cell<u64>,
    memory: [u8; PAGES],
    snapshot: [u8; PAGES],
    writable: [bool; PAGES],
    threads: [Thread; WRITERS],
    writes: u8,
    record: Record,
}

impl Machine<'_> {
    fn set(&mut self, page: usize, value: u8) {
        self.memory[page] = value;
        self.record.history.push((self.now_ns(), self.memory));
    }
}

impl Hardware for Machine<'_> {
    fn now_ns(&self) -> u64 {
        self.clock.update(|now| now + 1);
        self.clock.get()
    }

    fn snapshot_pages(&self) -> usize {
        self.options.snapshot_pages
    }

    fn set_writable(&mut self, region: usize, frames: Range<usize>, writable: bool) {
        let first = self.options.frame_of(2 * region);
        let frames = first + frames.start..first + frames.end;
        for page in (0..PAGES).filter(|page| frames.contains(&self.options.frame_of(*page))) {
            self.writable[page] = writable || self.options.defect == Defect::LeavesFramesOpen;
        }
    }

    fn save(&mut self, region: usize, page: usize, slot: usize) {
        self.snapshot[..self.options.snapshot_pages][slot] = self.memory[2 * region + page];
        self.record.last_save = self.now_ns();
    }

    fn restore(&mut self, region: usize, page: usize, slot: usize) {
        if self.options.defect != Defect::RestoresNothing {
            self.set(2 * region + page, self.snapshot[slot]);
        }
    }

    fn suspend(&mut self, child: u8) {
        self.threads[usize::from(child)] = Thread::Suspended;
    }

    fn resume(&mut self, child: u8) {
        let thread = &mut self.threads[usize::from(child)];
        *thread = match *thread {
            Thread::Trapped(page) => Thread::Resumed(page),
            Thread::Suspended => Thread::Running,
            other => panic!("resumed a thread that is {other:?}"),
        };
    }

    fn stop(&mut self, child: u8) {
        self.threads[usize::from(child)] = Thread::Down;
        self.record.stopped = true;
    }
}

struct World<'a> {
    machine: Machine<'a>,
    lock_state: LockState<[Group; 1]>,
    locks: &'a Locks,
    choices: &'a mut Choices,
    actions_left: usize,
    in_run: bool,
    frozen: bool,
    saved_before_reading: bool,
}

impl World<'_> {
    /// Lets the writers do whatever they choose. They are alike, so the first that can run acts.
    fn interleave(&mut self) {
        loop {
            for child in 0..WRITERS {
                if let Thread::Resumed(page) = self.machine.threads[child] {
                    self.write(child, page);
                }
            }
            if self.machine.threads.iter().any(|thread| matches!(thread, Thread::Resumed(_))) {
                continue;
            }
            let find = |wanted| self.machine.threads.iter().position(|thread| *thread == wanted);
            let running = find(Thread::Running);
            let down = find(Thread::Down);
            // A crash matters where the locker resumes threads that it has not trapped.
            let crashes = self.machine.options.lock == Lock::Atomic;
            let writes = running.map_or(0, |_| PAGES + usize::from(crashes));
            let count = writes + usize::from(down.is_some() && crashes);
            if self.actions_left == 0 || count == 0 {
                return;
            }
            let Some(action) = self.choices.choose(count + 1).checked_sub(1) else { return };
            self.actions_left -= 1;
            match (running.filter(|_| action < writes), down) {
                (Some(child), _) if action < PAGES => self.write(child, action),
                (Some(child), _) => {
                    self.machine.threads[child] = Thread::Down;
                    self.lock_state.locker(self.locks, &mut self.machine).crashed(child as u8);
                }
                (None, down) => self.restart(down.unwrap()),
            }
        }
    }

    fn restart(&mut self, child: usize) {
        self.machine.threads[child] = Thread::Suspended;
        self.lock_state.locker(self.locks, &mut self.machine).restarted(child as u8);
    }

    fn write(&mut self, child: usize, page: usize) {
        self.machine.record.writes_during_run += usize::from(self.in_run);
        if self.machine.writable[page] {
            self.machine.writes += 1;
            self.machine.set(page, self.machine.writes);
            self.machine.threads[child] = Thread::Running;
        } else {
            self.machine.threads[child] = Thread::Trapped(page);
            let mut locker = self.lock_state.locker(self.locks, &mut self.machine);
            assert!(locker.write_trapped(child as u8, (page * PAGE) as u64));
            let stalled = self.machine.threads[child] == Thread::Trapped(page);
            self.machine.record.stalled_after_freeze |= self.frozen && stalled;
        }
    }

    fn ask(&mut self, call: Call) -> Reply {
        self.lock_state.locker(self.locks, &mut self.machine).call(call)
    }

    /// Writes to every page, and returns whether each write went through at once.
    fn write_everywhere(&mut self) -> bool {
        (0..PAGES).all(|page| {
            self.write(0, page);
            self.interleave();
            self.machine.threads == [Thread::Running; WRITERS]
        })
    }

    /// Runs a measurement. An incremental one updates `result` only where it is told of writes.
    fn measure(&mut self, incremental: bool, result: &mut [[u8; 2]; PAGES]) -> Consistency {
        thread_local!(static BUFFER: std::cell::RefCell<[Page; 2]> = const { std::cell::RefCell::new([[0; PAGE]; 2]) });
        let options = self.machine.options;
        let regions = self.locks.regions.items();
        let extent = |page: usize, pages: usize| Extent {
            region: page / 2,
            offsets: page % 2 * PAGE..(page % 2 + pages) * PAGE,
        };
        let mut extents = match (options.order, options.layout) {
            (None, _) => vec![extent(0, 2), extent(2, 1)],
            (Some(_), Layout::Large) => vec![extent(2, 1), extent(0, 2)],
            (Some(order), _) => order.map(|page| extent(page, 1)).into(),
        };
        BUFFER.with_borrow_mut(|buffer| {
            let buffer = &mut buffer[..if options.layout == Layout::Batched { 2 } else { 1 }];
            let mechanism = Some(options.mechanism);
            let mut run = Run::begin(self, regions, buffer, mechanism, &options.query()).unwrap();
            if incremental {
                extents.clear();
                run.collect(|extent| extents.push(extent));
            }
            for extent in &extents {
                let mut results =
                    result[2 * extent.region + extent.offsets.start / PAGE..].iter_mut();
                run.read(extent, |bytes| {
                    bytes
                        .chunks(PAGE)
                        .for_each(|page| *results.next().unwrap() = [page[0], page[PAGE - 1]]);
                });
            }
            run.finish()
        })
    }
}

impl Port for World<'_> {
    fn call(&mut self, call: Call) -> Reply {
        self.interleave();
        let (label, payload) = call.encode();
        let reply = match (self.machine.options.defect, Call::decode(label, &payload).unwrap()) {
            (Defect::IgnoresLock, Call::Lock(_)) | (Defect::LosesWrittenFrames, Call::Collect) => {
                Reply::Done
            }
            (Defect::ChecksBeforeReading, call @ Call::Check { .. })
                if !self.saved_before_reading =>
            {
                self.ask(call);
                Reply::Done
            }
            (_, call) => self.ask(call),
        };
        let (label, payload) = reply.encode();
        let reply = Reply::decode(label, &payload);
        self.in_run = !matches!(reply, Reply::Ended(_));
        self.frozen = self.in_run && (self.frozen || (call, reply) == (Call::Freeze, Reply::Done));
        reply
    }

    fn read(&mut self, source: Source, first_page: usize, pages: &mut [Page]) {
        for (number, page) in (first_page..).zip(pages) {
            for byte in [0, PAGE - 1] {
                self.interleave();
                page[byte] = match source {
                    Source::Snapshot => self.machine.snapshot[number],
                    Source::Region(region) => {
                        let frame = self.machine.options.frame_of(2 * region + number);
                        let now_ns = self.machine.now_ns();
                        self.machine.record.reads.push((frame, now_ns));
                        if byte == 0 {
                            self.saved_before_reading = self.machine.record.last_save > 0;
                        }
                        self.machine.memory[2 * region + number]
                    }
                };
            }
        }
    }
}

/// Does one run along the present path of choices. Fails unless everything ends up released.
pub fn run(options: &Options, locks: &Locks, choices: &mut Choices) -> Result<Record, String> {
    let machine = Machine {
        options,
        clock: Cell::new(0),
        memory: [0; _],
        snapshot: [0xff; _],
        writable: [false; _],
        threads: [Thread::Running; _],
        writes: 0,
        record: Record { history: vec![(0, [0; _])], ..Record::default() },
    };
    let lock_state = LockState::new([Group::NEW]);
    let mut world = World {
        machine,
        lock_state,
        locks,
        choices,
        actions_left: 0,
        in_run: false,
        frozen: false,
        saved_before_reading: false,
    };
    assert!(!options.starts_open || world.write_everywhere());

    world.actions_left = ACTIONS;
    let mut result = [[0; 2]; PAGES];
    let mut outcome = world.measure(options.incremental, &mut result);
    world.interleave();
    world.actions_left = 0;
    let hold_end = world.machine.now_ns();
    if options.hold == Hold::Forgotten {
        world.machine.clock.update(|now| now + 1_000_000);
        if options.defect != Defect::NeverTicks {
            world.lock_state.locker(locks, &mut world.machine).tick();
        }
    } else if options.hold == Hold::Unlocked {
        let Reply::Ended(unlocked) = world.ask(Call::Unlock) else {
            return Err("it would not unlock".into());
        };
        outcome = unlocked;
    }
    for child in 0..WRITERS {
        if world.machine.threads[child] == Thread::Down {
            world.restart(child);
        }
    }
    world.interleave();
    if world.machine.threads != [Thread::Running; WRITERS] {
        return Err(format!("the writers are not released: {:?}", world.machine.threads));
    }
    if options.hold == Hold::Forgotten
        && let Reply::Ended(expired) = world.ask(Call::Unlock)
    {
        outcome = expired;
    }
    let record = Record { outcome, result, hold_end, ..std::mem::take(&mut world.machine.record) };

    // No write may escape tracking. Skip an incomplete run, because attest's trees, which are not
    // modelled here, remember its written frames.
    if options.incremental && options.hold == Hold::No && outcome.status == Status::Complete as u8 {
        world.measure(true, &mut result);
        if result != world.machine.memory.map(|value| [value; 2]) {
            return Err("the next incremental result is not memory at its start".into());
        }
    }
    if world.write_everywhere() { Ok(record) } else { Err("the pages are not released".into()) }
}
