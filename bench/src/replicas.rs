//! Measures how much slower a call to a domain becomes when that domain is replicated.

use std::path::Path;

use anyhow::{Context, Result};
use hydra_builder::Program;
use hydra_files::Reference;
use hydra_rig::gateway::{Gateway, Options, Paused};
use hydra_rig::{MACHINE, in_checkout};

use crate::Results;
use crate::table::Unit;

/// The calls in one batch, as in `caller.c`.
const BATCH: u64 = 1000;

const BATCHES: u64 = 20;

/// A batch is left out if one of its calls takes this long. Its caller has then waited 10 ms for
/// more budget, which is no cost of the call.
const BUDGET_WAIT_NS: u64 = 9_000_000;

/// A shell command that gives the caller a budget that it seldom uses up, and lets the pacer run
/// only once a minute.
const UNHINDERED: &str = r#"sed -i 's/budget="200" period="1000"/budget="40000" period="50000"/;
    s/budget="100" period="1000"/budget="100" period="60000000"/' tested.system"#;

/// A shell command that makes the gateway answer each call at once.
const EMPTY: &str =
    "sed -i 's/^    uint64_t route = /    return microkit_msginfo_new(0, 0);\\n&/' gateway.c";

/// A shell command that makes the domain `outside` ignore each packet.
const IGNORE_PACKETS: &str = "sed -i 's/^    static const uint32_t key/    return;\\n&/' outside.c";

pub fn measure(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let build = |copies: usize, change: &str| {
        let sources = in_checkout("bench/src").display().to_string();
        let copy = format!("cp '{sources}/caller.c' inside.c && cp '{sources}/counter.h' .");
        let prepare = format!("{copy} && {UNHINDERED} && {change}");
        let options = Options { prepare: &prepare, ..Options::with_copies(copies) };
        Gateway::new(&programs.join("kit"), options)
    };
    let mean =
        |copies: usize, change: &str| anyhow::Ok(time(&build(copies, change)?, |_| Ok(()))?.0);
    let plain = mean(1, EMPTY)?;
    table.count("An empty call to a plain domain, instructions", plain);
    for (copies, limit) in [(2, 3.3), (3, 4.5)] {
        let measure = format!("To {copies} copies, as a multiple of that");
        table.add(measure, mean(copies, EMPTY)? / plain, Unit::Ratio, Some(limit));
    }
    let plain = mean(1, IGNORE_PACKETS)?;
    table.count("A packet of 256 bytes through the plain gateway, instructions", plain);
    for (copies, limit) in [2, 3].into_iter().zip(crate::arch::limits().packets) {
        let measure = format!("Through {copies} copies, as a multiple of that");
        table.add(measure, mean(copies, IGNORE_PACKETS)? / plain, Unit::Ratio, limit);
    }

    let gateway = build(3, IGNORE_PACKETS)?;
    let (usual, longest) = time(&gateway, |_| Ok(()))?;
    let routes = gateway.program.symbol("routes")?.start;
    table.count("The longest packet through 3 copies, with a periodic check in it", longest);
    let (_, longest) = time(&gateway, |paused| paused.flip("gateway#2", routes))?;
    table.count("Outvoting and rebuilding one of them, instructions", longest - usual);
    let bytes = Reference::load(&gateway.path("v1/reference.bin"))?.replicated()[0].bytes;
    table.count("The memory of each, KiB", bytes as f64 / 1024.0);
    Ok(())
}

/// Returns the instructions of the mean call and of the longest. `disturb` runs before each batch.
fn time(gateway: &Gateway, disturb: impl Fn(&mut Paused) -> Result<()>) -> Result<(f64, f64)> {
    let running = gateway.boot()?;
    let caller = Program::load(&gateway.path("inside.elf"))?;
    let times = caller.symbol("times")?.start;
    let breakpoint = caller.symbol("between_batches")?.start;
    let mut paused = running.pause()?;
    let mut batches = Vec::new();
    paused.flip("inside", times)?;
    paused.run_to("inside", breakpoint)?;
    for _ in 0..BATCHES {
        disturb(&mut paused)?;
        paused.run_to("inside", breakpoint)?;
        let total = paused.word("inside", times + 8)? * MACHINE.ns_per_count;
        let longest = paused.word("inside", times + 16)? * MACHINE.ns_per_count;
        batches.extend((longest < BUDGET_WAIT_NS).then_some((total, longest)));
    }
    let longest =
        batches.iter().map(|(_, longest)| *longest).max().context("every batch waited")?;
    let total: u64 = batches.iter().map(|(total, _)| total).sum();
    Ok((total as f64 / (batches.len() as u64 * BATCH) as f64, longest as f64))
}
