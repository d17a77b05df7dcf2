//! What a domain's peers pay for its copies.

use std::path::Path;

use anyhow::Result;
use hydra_builder::Program;
use hydra_files::Reference;
use hydra_rig::gateway::{Gateway, Held, Recipe};
use hydra_rig::{MACHINE, in_checkout};

use crate::Results;
use crate::table::Unit;

/// As in `caller.c`.
const BATCH: u64 = 1000;

const BATCHES: u64 = 20;

/// Gives the caller a budget that it never uses up, and all but silences the pacer.
const UNHINDERED: &str = r#"sed -i 's/budget="200" period="1000"/budget="40000" period="50000"/;
    s/budget="100" period="1000"/budget="100" period="60000000"/' tested.system"#;

/// Has the gateway answer at once.
const EMPTY: &str =
    "sed -i 's/^    uint64_t route = /    return microkit_msginfo_new(0, 0);\\n&/' gateway.c";

/// Has the far end do nothing with a packet.
const DEAF: &str = "sed -i 's/^    static const uint32_t key/    return;\\n&/' outside.c";

pub fn measure(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let build = |copies: usize, change: &str| {
        let prepare = format!(
            "cp '{}' inside.c && {UNHINDERED} && {change}",
            in_checkout("bench/src/caller.c").display()
        );
        Gateway::new(&programs.join("kit"), Recipe { prepare: &prepare, ..Recipe::with(copies) })
    };
    let mean =
        |copies: usize, change: &str| anyhow::Ok(time(&build(copies, change)?, |_| Ok(()))?.0);
    let plain = mean(1, EMPTY)?;
    table.add("An empty call to a plain domain, instructions", plain, Unit::Count, None);
    for (copies, limit) in [(2, 3.3), (3, 4.5)] {
        table.add(
            format!("To {copies} copies, as a multiple of that"),
            mean(copies, EMPTY)? / plain,
            Unit::Ratio,
            Some(limit),
        );
    }
    let plain = mean(1, DEAF)?;
    table.add(
        "A packet of 256 bytes through the plain gateway, instructions",
        plain,
        Unit::Count,
        None,
    );
    for copies in [2, 3] {
        table.add(
            format!("What {copies} copies add to that"),
            mean(copies, DEAF)? - plain,
            Unit::Count,
            None,
        );
    }

    let gateway = build(3, DEAF)?;
    let (usual, longest) = time(&gateway, |_| Ok(()))?;
    let routes = gateway.program.symbol("routes")?.start;
    table.add(
        "The longest packet through 3 copies, with a periodic check in it",
        longest,
        Unit::Count,
        None,
    );
    let (_, longest) = time(&gateway, |held| held.flip("gateway#2", routes))?;
    table.add(
        "Outvoting and rebuilding one of them, instructions",
        longest - usual,
        Unit::Count,
        None,
    );
    let bytes = Reference::load(&gateway.path("v1/reference.bin"))?.replicated()[0].bytes;
    table.add("The memory of each, KiB", bytes as f64 / 1024.0, Unit::Count, None);
    Ok(())
}

/// The instructions of the mean call and of the longest, with `disturb` before each batch.
fn time(gateway: &Gateway, disturb: impl Fn(&mut Held) -> Result<()>) -> Result<(f64, f64)> {
    let running = gateway.boot()?;
    let caller = Program::load(&gateway.path("inside.elf"))?;
    let times = caller.symbol("times")?.start;
    let pause = caller.symbol("between_batches")?.start;
    let mut held = running.hold()?;
    let mut total = 0;
    let mut longest = 0;
    held.flip("inside", times)?;
    held.run_to("inside", pause)?;
    for _ in 0..BATCHES {
        disturb(&mut held)?;
        held.run_to("inside", pause)?;
        total = total + held.word("inside", times + 8)?;
        longest = held.word("inside", times + 16)?.max(longest);
    }
    Ok((
        (total * MACHINE.ns_per_count) as f64 / (BATCHES * BATCH) as f64,
        (longest * MACHINE.ns_per_count) as f64,
    ))
}
