//! Measures what a store to a variable costs when a tracked symbol lies in the same page.

use std::fs;
use std::path::Path;

use anyhow::Result;
use hydra_builder::Program;
use hydra_rig::{COUNTING, MACHINE, Qemu, Setup, image_script, in_checkout, poll, stdout_of};

use crate::Results;

/// The stores in one batch, as in `writer.c`.
const BATCH: u64 = 1000;

/// The budget is enough for a whole batch, so that no batch waits for the next period.
const SYSTEM: &str = r#"<system><protection_domain name="writer" priority="200" budget="40000" period="50000">
    <program_image path="writer.elf"/></protection_domain></system>"#;

pub fn measure(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let cases = [
        ("A store to a variable beside a tracked symbol of 8 bytes, instructions", "-DBYTES=8", ""),
        ("Beside one of 2 KiB", "-DBYTES=2048", ""),
        ("With that symbol on its own page", "-DBYTES=2048 -DPLACE=HYDRA_OWN_PAGE", ""),
        ("With that symbol `untracked`", "-DBYTES=2048", "untracked = ['limit']"),
    ];
    for (measure, flags, settings) in cases {
        table.count(measure, time(programs, flags, settings)?);
    }
    Ok(())
}

/// Returns the instructions of one store, with its share of the loop around it.
fn time(programs: &Path, flags: &str, settings: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    fs::write(path("writer.c"), include_str!("writer.c"))?;
    fs::write(path("counter.h"), include_str!("counter.h"))?;
    fs::write(path("writer.system"), SYSTEM)?;
    let declarations = "version = 1\nbackground = []\n[attest.writer]\nfixed = ['limit']";
    fs::write(path("attest.toml"), format!("{declarations}\n{settings}"))?;
    let board = MACHINE.board;
    let script = format!(
        r#"SDK=$MICROKIT_SDK/board/{board}/release
        "$CROSS"gcc -O2 -ffreestanding -fno-pie -I"$SDK/include" -I"$HYDRA_KIT/include" {flags} -c writer.c
        "$CROSS"ld -L"$SDK/lib" -Tmicrokit.ld writer.o -lmicrokit -o writer.elf
        "$0" integrate --system writer.system --attest attest.toml --board {board} --out v1
        "$0" provision --release v1 --out fleet --id a && cp fleet/a/* v1"#
    );
    stdout_of(&mut image_script(&script, folder.path(), &in_checkout(programs).join("kit")))?;

    let program = Program::load(&path("writer.elf"))?;
    let setup = Setup { counter: false, ..Setup::default() }.with(COUNTING);
    let qemu = Qemu::boot(&path("v1"), &setup)?;
    let times = || qemu.variable("writer", program.symbol("times")?, |times| [times[0], times[1]]);
    poll(|| Ok(times()?[0] >= 20))?;
    Ok((times()?[1] * MACHINE.ns_per_count) as f64 / BATCH as f64)
}
