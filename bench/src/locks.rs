//! Measures what each lock costs the measurement, and what it costs the workload.
//!
//! Locking a page that nobody has written costs nothing, so every page is written before each run.

use std::path::Path;

use anyhow::{Result, ensure};
use hydra_rig::MACHINE;
use hydra_verifier_core::{Algorithm, Lock, Query, Selection};

use crate::Results;
use crate::arch::limits;
use crate::chart::{Axis, Chart, Scale};
use crate::rig::{LARGE, MIB, Rig, SMALL, head, paced, panel};
use crate::table::Unit;

/// A prime number of pages, so that steps of it visit every page.
const SCATTER: u64 = 7919;

fn names(locks: &[Lock]) -> Vec<&'static str> {
    locks.iter().map(|lock| lock.text()).collect()
}

fn query(bytes: u64, page_size: u64, mac: Algorithm, lock: Lock) -> Query {
    let mut query = head(bytes, mac, lock);
    query.pivot = if lock == Lock::Adaptive { (bytes / page_size / 2) as u32 } else { 0 };
    query
}

pub fn by_mechanism(programs: &Path, results: &mut Results) -> Result<()> {
    const BYTES: u64 = 16 * MIB;
    let quickest = MACHINE.macs_by_speed[0];
    let [default, small, large] = limits().locks;
    let locks = &Lock::ALL[1..];
    let mut overheads = Vec::new();
    let mut primitives = Vec::new();
    for (pages, size) in [("4 KiB", SMALL), ("2 MiB", LARGE)] {
        let roomy = paced(BYTES, size).replace(r#"size="0xc0_0000""#, r#"size="0x100_0000""#);
        let rig = Rig::boot(programs, roomy)?;
        let write_all = || rig.write(BYTES / size, size);
        let time = |mac, lock| rig.time(query(BYTES, size, mac, lock));

        let none = time(quickest, Lock::None)?;
        let mut points = Vec::new();
        for (index, lock) in (0..).zip(locks) {
            write_all()?;
            let overhead = (time(quickest, *lock)? - none) / (BYTES / 1024) as f64;
            points.push((f64::from(index), overhead));
            let limit = match (size, lock) {
                (SMALL, Lock::CopyLazy) => default,
                (SMALL, _) => small,
                (_, Lock::All | Lock::Dec | Lock::Inc | Lock::CopyLazy) => large,
                _ => continue,
            };
            let measure =
                format!("`{lock}` over `none`, `{quickest}`, {pages} pages, instructions per KiB");
            results.table.add(measure, overhead, Unit::Count, Some(limit));
        }
        overheads.push((format!("{pages} pages"), points));

        // Take the quickest of three runs, to leave out a timer tick that falls into only some.
        let least = |lock, written: bool| {
            (0..3).try_fold(f64::MAX, |least, _| {
                written.then(write_all).transpose()?;
                anyhow::Ok(time(Algorithm::HmacSha256, lock)?.min(least))
            })
        };
        let unlock = write_all()?;
        let locked = least(Lock::All, true)?;
        let clean = least(Lock::All, false)?;
        let copied = least(Lock::Copy, false)?;
        let hmac = least(Lock::None, false)?;
        let costs = [locked - clean, unlock, copied - clean, hmac, none];
        primitives.push((format!("{pages} pages"), (0..).map(f64::from).zip(costs).collect()));
        if size == SMALL {
            let measure = "The workload's first write to a page after a locked run, instructions";
            results.table.count(measure, unlock / (BYTES / size) as f64);
        }
    }
    results.charts.push(Chart {
        name: "mechanisms",
        title: "Each mechanism's cost: 16 MiB, all written, with the quickest MAC",
        x: ("mechanism", Axis::Names(names(locks))),
        y: ("instructions per KiB over none", Scale::Linear),
        series: overheads,
    });
    let steps = vec!["lock", "unlock", "copy", "hmac-sha256", quickest.name()];
    results.charts.push(Chart {
        name: "primitives",
        title: "The primitives, over 16 MiB",
        x: ("primitive", Axis::Names(steps)),
        y: ("instructions", Scale::Log),
        series: primitives,
    });
    Ok(())
}

pub fn under_load(programs: &Path, Results { table, charts }: &mut Results) -> Result<()> {
    const BYTES: u64 = 96 * MIB;
    let quickest = MACHINE.macs_by_speed[0];
    let rig = Rig::boot(programs, paced(BYTES, SMALL))?;
    let full = |lock| query(BYTES, SMALL, Algorithm::HmacSha256, lock);
    let mut incremental = Query::new(Selection::Regions([2].into_iter().collect()));
    incremental.incremental = Some(u32::MAX);

    rig.attest(incremental)?;
    let mut worst = 0;
    for _ in 0..5 {
        rig.write(16, SCATTER * SMALL)?;
        let report = rig.attest(incremental)?;
        ensure!(report.bytes == 16 * SMALL, "it rehashed {} bytes", report.bytes);
        worst = worst.max(report.device_time_ns.get());
    }
    let share = 100.0 * worst as f64 / rig.time(full(Lock::None))?;
    let measure = "`--incremental`, 96 MiB with 16 pages written, share of a full pass";
    table.add(measure, share, Unit::Percent, Some(0.25));

    let mut points = Vec::new();
    let mut missed = 0;
    let mut longest = 0;
    let mut saved = 0;
    let quick = Lock::ALL.iter().map(|lock| query(BYTES, SMALL, quickest, *lock));
    let queries = quick.chain([incremental, full(Lock::CopyLazy)]);
    for (index, query) in (0..).zip(queries) {
        rig.write(BYTES / SMALL, SCATTER * SMALL)?;
        rig.panel(|words| words[panel::ROAMING] = 1)?;
        // Let a tick go by, so that the bursts above are not counted as stalls.
        rig.write(1, SCATTER * SMALL)?;
        rig.panel(|words| words[panel::WORST_STALL_NS..=panel::MISSED].fill(0))?;
        let report = rig.attest(query)?;
        rig.write(1, SCATTER * SMALL)?;
        let words = rig.panel(|words| {
            words[panel::ROAMING] = 0;
            words.to_vec()
        })?;
        points.push((f64::from(index), words[panel::WORST_STALL_NS] as f64));
        if matches!(query.lock, Lock::CopyLazy | Lock::Detect) {
            missed += words[panel::MISSED];
            longest = longest.max(words[panel::WORST_STALL_NS]);
            saved = saved.max(report.consistency.trapped.get());
        }
    }
    let measure = "Deadlines missed in 96 MiB `copy-lazy`, `detect` and incremental runs";
    table.add(measure, missed as f64, Unit::Count, Some(0.0));
    let measure = "The loop's longest stall in them, instructions";
    table.add(measure, longest as f64, Unit::Count, Some(limits().stall));
    let saved_kib = u64::from(saved) * SMALL / 1024;
    table.count("The most snapshot space that they used, KiB", saved_kib as f64);
    let mechanisms = [names(Lock::ALL), vec!["incremental", "hmac-sha256"]].concat();
    charts.push(Chart {
        name: "stalls",
        title: "The control loop's longest stall in a 96 MiB run with the quickest MAC. Its period is 1 M",
        x: ("mechanism", Axis::Names(mechanisms)),
        y: ("instructions", Scale::Log),
        series: vec![("4 KiB pages".into(), points)],
    });
    Ok(())
}
