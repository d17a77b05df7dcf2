//! An exhaustive search of the real locker and run, against writers that may act at every step.
//!
//! The search replays a run once for each sequence of choices. A choice comes before every call to
//! the locker and before each half of every page read. `world.rs` is the machine, and `promise.rs`
//! says what each mechanism must achieve, apart from how it is defined.

mod promise;
mod world;

use hydra_locking::{LockAt, Mechanism, OnWrite, UnlockAt};
use hydra_manifest::Policy;
use hydra_protocol::Lock;

use world::{Choices, Defect, Hold, Layout, Options};

/// Returns every valid combination of options for a mechanism.
fn options(lock: Lock) -> Vec<Options> {
    fn vary<T: Copy>(all: &mut Vec<Options>, values: &[T], set: fn(&mut Options, T)) {
        let with = |mut options, value| {
            set(&mut options, value);
            options
        };
        *all = all.iter().flat_map(|o| values.iter().map(|v| with(*o, *v))).collect();
    }
    let mechanism = Mechanism::of(lock).unwrap();
    let mut all = vec![Options::new(lock, mechanism)];
    vary(&mut all, &[Layout::Small, Layout::Batched, Layout::Large], |o, v| o.layout = v);
    vary(&mut all, &[false, true], |o, v| o.starts_open = v);
    vary(&mut all, &[None, Some([2, 0, 1]), Some([1, 2, 0])], |o, v| o.order = v);
    vary(&mut all, &[false, true], |o, v| o.incremental = v);
    vary(&mut all, &[Hold::No, Hold::Unlocked, Hold::Forgotten], |o, v| o.hold = v);
    vary(&mut all, &[0, 1, 2, 3], |o, v| o.pivot = v);
    if matches!(lock, Lock::Copy | Lock::CopyLazy | Lock::CopyWriteback) {
        vary(&mut all, &[0, 1, 3], |o, v| o.snapshot_pages = v);
    }
    if mechanism.on_write == OnWrite::Policy {
        vary(&mut all, &[Policy::Stall, Policy::Abort, Policy::Stop], |o, v| o.policy = v);
    }
    all.retain(|options| options.query().check().is_ok());
    all
}

/// Tries every interleaving. Returns the number of runs, or the first broken promise.
fn search(options: &Options) -> Result<usize, String> {
    let locks = options.locks();
    let mut choices = Choices::default();
    let mut runs = 0;
    loop {
        runs += 1;
        let verdict =
            world::run(options, &locks, &mut choices).and_then(|run| promise::check(options, &run));
        verdict.map_err(|why| format!("{why}\n{options:?}\n{choices:?}"))?;
        if !choices.advance() {
            return Ok(runs);
        }
    }
}

fn holds(lock: Lock) {
    let mut all = options(lock);
    if lock == Lock::CopyWriteback && std::env::var_os("HYDRA_SOAK").is_none() {
        // This search takes longer than all others together. The step shares no factor with the
        // number of values of any option, so the short form still has each value of each.
        all = all.into_iter().step_by(5).collect();
    }
    let runs: usize =
        all.iter().map(|options| search(options).unwrap_or_else(|why| panic!("{why}"))).sum();
    println!("{lock}: {} combinations of options, {runs} interleavings", all.len());
}

macro_rules! mechanisms {
    ($($test:ident: $lock:ident,)+) => {
        mod exhaustive {
            $(#[test] fn $test() { super::holds(super::Lock::$lock) })+
        }
        const _: () = assert!([$(Lock::$lock),+].len() == Lock::ALL.len() - 1, "all but `none`");
    };
}

mechanisms! {
    atomic: Atomic,
    all: All,
    dec: Dec,
    inc: Inc,
    adaptive: Adaptive,
    copy: Copy,
    copy_lazy: CopyLazy,
    copy_writeback: CopyWriteback,
    detect: Detect,
}

#[test]
fn a_mechanism_that_is_broken_on_purpose_is_found_out() {
    type Break = fn(&mut Options);
    let breaks: [(Lock, Break, &str); 12] = [
        (Lock::All, |o| o.mechanism.unlock_at = UnlockAt::Read, "not the promised interval"),
        (Lock::Dec, |o| o.mechanism.lock_at = LockAt::Reach, "not the promised interval"),
        (Lock::Inc, |o| o.defect = Defect::IgnoresLock, "not memory at"),
        (Lock::Adaptive, |o| o.mechanism.lock_at = LockAt::Start, "not the promised interval"),
        (Lock::Atomic, |o| o.mechanism.on_write = OnWrite::Policy, "a writer ran"),
        (Lock::Detect, |o| o.mechanism.on_write = OnWrite::Save, "a writer stalled"),
        (Lock::CopyLazy, |o| o.mechanism.on_write = OnWrite::Flag, "ended as"),
        (Lock::CopyLazy, |o| o.defect = Defect::ChecksBeforeReading, "not memory at"),
        (Lock::CopyLazy, |o| o.defect = Defect::LosesWrittenFrames, "not memory at"),
        (Lock::Copy, |o| o.defect = Defect::LeavesFramesOpen, "not memory at"),
        (Lock::CopyWriteback, |o| o.defect = Defect::RestoresNothing, "not memory at"),
        (Lock::All, |o| o.defect = Defect::NeverTicks, "not released"),
    ];
    for (index, (lock, sabotage, expected)) in breaks.into_iter().enumerate() {
        let mut failures = options(lock).into_iter().filter_map(|mut options| {
            sabotage(&mut options);
            search(&options).err()
        });
        let is_noticed = failures.any(|why| why.contains(expected));
        assert!(is_noticed, "break {index}, of {lock}, went unnoticed");
    }
}
