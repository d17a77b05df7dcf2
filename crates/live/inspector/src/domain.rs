//! Checks one domain, and decides whether what looks wrong is an anomaly or an unfinished update.

use hydra_manifest::live::{MOST_KNOWN_POINTERS, Snapshot, Tables};
use hydra_protocol::AnomalyRecord;
use zerocopy::{FromBytes, FromZeros};

use crate::Machine;
use crate::data::{Suspect, Walk};
use crate::thread::Trace;

/// For how long after its start a domain that stays in `init` counts as setting itself up.
const LEARNING_NS: u64 = 2_000_000_000;

/// How often a doubtful result must repeat at once, while the thread stands still.
const REPEATS: usize = 2;

/// In how many checks in a row, and for how long, a doubtful field of a busy domain must stay as it
/// is. No update of a few words takes that long.
const LASTING_CHECKS: u32 = 8;
const LASTING_NS: u64 = 1_000_000_000;

/// The work of a snapshot and of a frame, in steps of a walk.
const SNAPSHOT_WORK: u64 = 150;
const FRAME_WORK: u64 = 10;

/// What the inspector remembers of one domain. All zeros is the state at boot.
#[derive(FromBytes)]
#[repr(C)]
pub struct State {
    pub(crate) record: AnomalyRecord,
    /// The domain's count of starts when `record` was made.
    recorded_start: u32,
    life: Life,
}

/// What the inspector has learnt of a domain since the domain last started or crashed.
#[derive(FromBytes)]
#[repr(C)]
struct Life {
    /// The sum of the domain's starts and crashes before this life.
    number: u32,
    has_left_init: u32,
    /// The time of the first check, or zero.
    first_seen_ns: u64,
    /// The addresses in untyped memory at which the program put a function as it started.
    known_pointers: [u64; MOST_KNOWN_POINTERS],
    known_count: usize,
    doubt: Doubt,
}

/// A field that has looked wrong in each of the latest checks, while the domain was busy.
#[derive(FromBytes)]
#[repr(C)]
struct Doubt {
    place: u64,
    since_ns: u64,
    sightings: u32,
    /// The checksum of the thread's registers at the latest sighting.
    checksum: u32,
}

impl State {
    pub(crate) fn has_left_init(&self) -> bool {
        self.life.has_left_init != 0
    }

    /// Returns whether the domain is setting itself up, and the checks depend on how it does that.
    pub(crate) fn is_learning(&self, tables: &Tables, now_ns: u64) -> bool {
        let since_ns = self.life.first_seen_ns;
        !self.has_left_init()
            && (since_ns == 0 || now_ns < since_ns + LEARNING_NS)
            && (tables.target.constants.count != 0
                || tables.pools.iter().any(|pool| pool.stride == 0))
    }

    pub(crate) fn knows_pointer(&self, address: u64) -> bool {
        self.life.known_pointers[..self.life.known_count].contains(&address)
    }

    pub(crate) fn learn_pointer(&mut self, address: u64) {
        if !self.knows_pointer(address) && self.life.known_count < MOST_KNOWN_POINTERS {
            self.life.known_pointers[self.life.known_count] = address;
            self.life.known_count += 1;
        }
    }

    /// Stops checking an address, because the program has put the memory to another use.
    pub(crate) fn forget_pointer(&mut self, address: u64) {
        let known = &mut self.life.known_pointers[..self.life.known_count];
        if let Some(index) = known.iter().position(|other| *other == address) {
            self.life.known_count -= 1;
            known[index] = known[self.life.known_count];
        }
    }
}

/// One check of one domain.
pub struct Check<'a, M> {
    pub tables: Tables<'a>,
    pub state: &'a mut State,
    pub constants: &'a mut [u8],
    pub machine: &'a mut M,
    pub now_ns: u64,
    /// The work so far, in steps of a walk.
    pub work: u64,
}

/// A thread at one instant. A domain whose thread HYDRA does not hold has the default.
#[derive(Default)]
struct Sighting {
    snapshot: Snapshot,
    trace: Trace,
}

impl Sighting {
    fn life(&self) -> u32 {
        self.snapshot.starts.get().wrapping_add(self.snapshot.crashes.get())
    }

    fn is_still(&self) -> bool {
        self.snapshot.is_still != 0
    }

    fn is_waiting(&self) -> bool {
        self.is_still() && self.trace.is_waiting
    }
}

impl<M: Machine> Check<'_, M> {
    /// Returns a record without a number, if the domain has its first anomaly since it started.
    pub fn run(&mut self) -> Option<AnomalyRecord> {
        let sighting = self.sight()?;
        let starts = sighting.snapshot.starts.get();
        if self.state.recorded_start != starts {
            self.state.record.is_open = 0;
        } else if self.state.record.is_open != 0 {
            return None;
        }
        if self.state.life.number != sighting.life() {
            self.state.life.zero();
            self.state.life.number = sighting.life();
        }
        if self.state.life.first_seen_ns == 0 {
            self.state.life.first_seen_ns = self.now_ns;
        }

        let record = self.check_thread(&sighting).or_else(|| self.check_data(&sighting))?;
        self.state.recorded_start = starts;
        Some(AnomalyRecord { time_ns: self.now_ns.into(), ..record })
    }

    /// Takes a snapshot and unwinds it. Returns `None` while the domain is being restarted.
    fn sight(&mut self) -> Option<Sighting> {
        if self.tables.target.has_thread == 0 {
            return Some(Sighting::default());
        }
        let snapshot = self.machine.snapshot(self.tables.target.id);
        let snapshot = snapshot.filter(|snapshot| snapshot.is_restarting == 0)?;
        let trace = Trace::of(&self.tables, &snapshot, self.machine);
        self.work += SNAPSHOT_WORK + FRAME_WORK * trace.frames as u64;
        Some(Sighting { snapshot, trace })
    }

    fn check_thread(&mut self, sighting: &Sighting) -> Option<AnomalyRecord> {
        let problem = sighting.trace.problem?;
        // A thread on another core may have changed its stack in the middle of the copy.
        let is_certain = problem.is_in_registers || self.tables.target.is_concurrent == 0;
        let repeats = |_| {
            self.sight()
                .is_some_and(|again| again.is_still() && again.trace.problem == Some(problem))
        };
        (is_certain || (sighting.is_still() && (0..REPEATS).all(repeats)))
            .then(|| sighting.trace.record(problem.kind, problem.place, problem.target))
    }

    fn check_data(&mut self, sighting: &Sighting) -> Option<AnomalyRecord> {
        let is_learning = self.state.is_learning(&self.tables, self.now_ns);
        let is_reliable = sighting.is_still() || self.tables.target.is_concurrent == 0;
        let leaves_init =
            sighting.trace.has_left_init && is_reliable && !self.state.has_left_init();
        self.state.life.has_left_init |= u32::from(leaves_init);

        let Some(suspect) = self.walk(is_learning, leaves_init) else {
            self.state.life.doubt.zero();
            return None;
        };
        let is_anomaly = suspect.is_certain
            || (sighting.is_waiting() && self.repeats_while_waiting(sighting, suspect))
            || self.has_lasted(sighting, suspect);
        let record = sighting.trace.record(suspect.kind, suspect.place, suspect.value);
        is_anomaly.then_some(AnomalyRecord { path: suspect.path, steps: suspect.steps, ..record })
    }

    /// The walk has a large frame, which a domain without code pointers or rules should not pay for.
    #[inline(never)]
    fn walk(&mut self, is_learning: bool, copies_constants: bool) -> Option<Suspect> {
        if self.tables.target.roots.count == 0 {
            return None;
        }
        let mut walk = Walk::new(&self.tables, self.state, self.constants, self.machine);
        walk.is_learning = is_learning;
        walk.copies_constants = copies_constants;
        walk.run();
        self.work += walk.steps;
        walk.suspect
    }

    /// Returns whether further walks find the same suspect, each between two sightings of a thread
    /// that waits. The domain can run during a walk, so one walk alone proves nothing.
    fn repeats_while_waiting(&mut self, first: &Sighting, suspect: Suspect) -> bool {
        let is_waiting = |check: &mut Self| {
            check.sight().is_some_and(|again| again.is_waiting() && again.life() == first.life())
        };
        (0..REPEATS).all(|_| is_waiting(self) && self.walk(false, false) == Some(suspect))
            && is_waiting(self)
    }

    /// Counts a sighting of a doubtful field, and returns whether it has outlasted any update.
    fn has_lasted(&mut self, sighting: &Sighting, suspect: Suspect) -> bool {
        let checksum = sighting.snapshot.checksum.get();
        let doubt = &mut self.state.life.doubt;
        if doubt.place != suspect.place {
            *doubt = Doubt { place: suspect.place, since_ns: self.now_ns, sightings: 0, checksum };
        }
        // A thread that has not run since the last sighting has had no chance to finish its update.
        let has_run = doubt.checksum != checksum || self.tables.target.has_thread == 0;
        doubt.sightings += u32::from(has_run);
        doubt.checksum = checksum;
        doubt.sightings >= LASTING_CHECKS && self.now_ns - doubt.since_ns >= LASTING_NS
    }
}
