//! Measures the checks of live state in sDDF's echo_server, by running it with and without them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use hydra_builder::Program;
use hydra_rig::third_party::{self, HYDRA_IP};
use hydra_rig::{COUNTING, MACHINE, Qemu, Setup, image_script, in_checkout, poll, stdout_of};
use hydra_verifier_core::{Lock, Query, Selection};

use crate::Results;
use crate::integrated::ECHO_SERVER;
use crate::rig::attest;
use crate::table::Unit;

/// The idler counts between these uptimes. By the first, every domain has set itself up.
const COUNTED_NS: [u64; 2] = [3_000_000_000, 8_000_000_000];

/// Attest's usual share of the core, in stretches that hold a whole attestation. Otherwise the check
/// might push one past the budget, and the wait for the next period would count as its cost.
const LONG_BUDGET: &str = "'budget = 20000' 'period = 100000'";

const IDLER: &str = r#"<protection_domain name="idler" priority="2">
    <program_image path="idler.elf"/></protection_domain></system>"#;

struct Run {
    /// How much work the idler got done.
    idle_rounds: f64,
    /// The instructions of an attestation of the client's program.
    attestation: f64,
}

pub fn measure(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let Some(system) = third_party::description(ECHO_SERVER) else {
        eprintln!("NOT RUN: the inspector, because HYDRA_THIRD_PARTY has no {ECHO_SERVER}.");
        return Ok(());
    };
    let with = run(programs, &system, true)?;
    let without = run(programs, &system, false)?;
    let measure = "A check of the live state of echo_server's client, instructions";
    table.add(measure, with.attestation - without.attestation, Unit::Count, Some(50_000.0));
    let share = 100.0 * (1.0 - with.idle_rounds / without.idle_rounds);
    let measure = "The checks of all its domains between attestations, as a share of a core";
    table.add(measure, share, Unit::Percent, Some(0.5));
    Ok(())
}

fn run(programs: &Path, system: &Path, checks_live_state: bool) -> Result<Run> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    fs::write(path("idler.c"), include_str!("idler.c"))?;
    fs::write(path("counter.h"), include_str!("counter.h"))?;
    fs::write(path("echo.system"), fs::read_to_string(system)?.replace("</system>", IDLER))?;
    let board = MACHINE.board;
    let [start, end] = COUNTED_NS.map(|time_ns| time_ns / MACHINE.ns_per_count);
    let script = format!(
        r#"SDK=$MICROKIT_SDK/board/{board}/release
        "$CROSS"gcc -O2 -ffreestanding -fno-pie -I"$SDK/include" -DSTART={start} -DEND={end} -c idler.c
        "$CROSS"ld -L"$SDK/lib" -Tmicrokit.ld idler.o -lmicrokit -o idler.elf
        set -- --system echo.system --board {board} --search-path "$PROGRAMS"
        "$0" init "$@" --out written.toml
        printf '%s\n' 'live-state = {checks_live_state}' {LONG_BUDGET} | cat - written.toml > attest.toml
        "$0" integrate "$@" --attest attest.toml --out v1
        "$0" provision --release v1 --out fleet --id a --ip {HYDRA_IP} && cp fleet/a/* v1 && cp -r fleet/_references ."#
    );
    let mut script = image_script(&script, folder.path(), &in_checkout(programs).join("kit"));
    stdout_of(script.env("PROGRAMS", system.with_file_name("")))?;

    let setup = Setup { ready: "DHCP request finished", counter: false, ..Setup::default() };
    let qemu = Qemu::boot(&path("v1"), &setup.with(COUNTING).with_ram_in(&path("ram")))?;
    // The debugger would move the guest's clock on, so the result is read from the file of its RAM.
    let rounds = Program::load(&path("idler.elf"))?.symbol("rounds")?.start;
    let offset = qemu.physical("idler", rounds)? - MACHINE.ram.start;
    let ram = File::open(path("ram"))?;
    let mut rounds = [0; 8];
    poll(|| Ok(ram.read_exact_at(&mut rounds, offset).map(|()| rounds != [0; 8])?))?;

    third_party::reach_hydra(&qemu)?;
    let device = qemu.device()?;
    let mut regions = device.reference.regions().iter();
    let code = regions.position(|region| region.pd == "client0" && region.name == "code");
    let selection = Selection::Regions(code.into_iter().collect());
    let mut query = Query::new(selection);
    query.lock = Lock::None;
    let times = (0..50).map(|_| Ok(attest(&device, query)?.device_time_ns.get()));
    let least = times.collect::<Result<Vec<_>>>()?.into_iter().min().context("nothing ran")?;
    Ok(Run { idle_rounds: u64::from_le_bytes(rounds) as f64, attestation: least as f64 })
}
