//! Checks a run against what `docs/design/consistency.md` promises of its mechanism.

use hydra_manifest::Policy;
use hydra_protocol::{Lock, Status};

use crate::world::{Hold, Options, Record};

pub fn check(options: &Options, run: &Record) -> Result<(), String> {
    let Options { lock, policy, .. } = *options;
    let status = Status::from_code(run.outcome.status).ok_or("no status")?;
    let allowed = match status {
        Status::Complete => true,
        Status::Disturbed => lock == Lock::Detect,
        Status::Aborted => policy == Policy::Abort,
    };
    if !allowed || (status != Status::Complete && run.outcome.trapped == 0) {
        return Err(format!("it ended as {status}"));
    }
    if run.stopped && policy != Policy::Stop {
        return Err("a writer was stopped".into());
    }
    let never_stalls =
        lock == Lock::Detect || (lock == Lock::CopyLazy && options.snapshot_pages >= 3);
    if never_stalls && run.stalled_after_freeze {
        return Err("a writer stalled".into());
    }
    if lock == Lock::Atomic && run.writes_during_run > 0 {
        return Err("a writer ran".into());
    }
    if status != Status::Complete {
        return Ok(());
    }

    let intervals = run.outcome.intervals.map(|i| (i.from_ns.get(), i.until_ns.get()));
    for (from, until) in intervals.into_iter().filter(|interval| *interval != (0, 0)) {
        let at_start = run.history.iter().rfind(|(time, _)| *time <= from);
        let later = run.history.iter().filter(|(time, _)| from < *time && *time <= until);
        if let Some((time, _)) =
            at_start.into_iter().chain(later).find(|(_, m)| m.map(|v| [v; 2]) != run.result)
        {
            return Err(format!("the result is not memory at time {}", from.max(*time)));
        }
    }

    // ts is before the first read, te after the last, and tk between two.
    let [(from, until), second] = intervals;
    let read_before =
        |time: u64| run.reads.iter().filter(move |(_, at)| *at < time).map(|(frame, _)| frame);
    let at_ts = from > 0 && read_before(from).count() == 0;
    let by_te = |t| read_before(t).count() == run.reads.len();
    // A write that aborts a hold ends it early.
    let by_tr = |time| {
        by_te(time) && (options.hold == Hold::No || policy == Policy::Abort || time > run.hold_end)
    };
    let kept = match lock {
        Lock::Atomic | Lock::All | Lock::Detect => at_ts && by_tr(until),
        Lock::Dec | Lock::CopyLazy => at_ts,
        Lock::Inc => by_te(from) && by_tr(until),
        Lock::Adaptive => {
            let frames = read_before(from).fold(0_u32, |set, frame| set | 1 << frame).count_ones();
            frames == options.pivot.min(options.frames() as u32)
        }
        Lock::Copy => at_ts && until > run.last_save,
        Lock::CopyWriteback => at_ts && until > run.last_save && by_te(second.0) && by_tr(second.1),
        Lock::None => unreachable!(),
    };
    if kept { Ok(()) } else { Err(format!("{intervals:?} is not the promised interval")) }
}
