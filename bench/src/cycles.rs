//! Models the cycles of each MAC's inner loop with `llvm-mca`, which assumes that every load hits
//! the level 1 cache.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::Results;
use crate::table::Unit;

const CORES: [&str; 2] = ["cortex-a53", "cortex-a55"];
const ROUNDS: f64 = 100.0;

/// For each loop: its program, its name, the table's row that has its instructions per KiB, an
/// instruction that identifies it, and the bytes that one round consumes.
const LOOPS: [(&str, &str, &str, &str, f64); 6] = [
    ("attest", "`hmac-sha256`", "`hmac-sha256`, 10 MiB", "sha256h", 64.0),
    ("openssl", "OpenSSL's SHA-256", "OpenSSL's bare SHA-256", "sha256h", 64.0),
    ("attest", "`gmac`", "`gmac`, 10 MiB", "pmull", 1024.0),
    ("openssl", "OpenSSL's GHASH", "OpenSSL's bare GHASH", "pmull", 64.0),
    ("attest", "`poly1305`", "`poly1305`, 10 MiB", "umlal", 512.0),
    ("openssl", "OpenSSL's Poly1305", "OpenSSL's bare Poly1305", "umlal", 64.0),
];

pub fn model(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    if !crate::arch::limits().is_modelled {
        return Ok(());
    }
    if ["llvm-mca", "llvm-objdump"].iter().any(|tool| output(tool, &["--version"]).is_err()) {
        eprintln!("NOT RUN: the model of cycles, because llvm is not installed.");
        return Ok(());
    }
    for (program, name, row, mark, bytes) in LOOPS {
        let Some(measured) = table.value(row) else { continue };
        let program = programs.join(program).with_extension("elf");
        let body = inner_loop(&program, mark)?;
        let per_kib = body.len() as f64 * 1024.0 / bytes;
        ensure!(
            (0.85 * measured..=1.01 * measured).contains(&per_kib),
            "the loop that was found for {name} has {per_kib} instructions per KiB, so it is not the one that ran"
        );
        let source = program.with_extension(format!("{mark}.s"));
        fs::write(&source, body.join("\n"))?;
        for core in CORES {
            let options =
                format!("-mtriple=aarch64 -mattr=+crypto -mcpu={core} -iterations={ROUNDS}");
            let arguments = Vec::from_iter(options.split(' ').chain(source.to_str()));
            let report = output("llvm-mca", &arguments)?;
            let cycles = report.lines().find_map(|line| line.strip_prefix("Total Cycles:"));
            let cycles: f64 = cycles.context("llvm-mca gave no total")?.trim().parse()?;
            let measure = format!("Model: {name} on a {core}, cycles per byte");
            table.add(measure, cycles / ROUNDS / bytes, Unit::Ratio, None);
        }
    }
    Ok(())
}

fn output(tool: &str, arguments: &[&str]) -> Result<String> {
    hydra_rig::stdout_of(Command::new(tool).args(arguments))
}

/// Finds the inner loop: among the loops with no other branch inside, the one with the most
/// instructions whose names start with `mark`.
fn inner_loop(program: &Path, mark: &str) -> Result<Vec<String>> {
    let path = program.to_str().context("the path is not UTF-8")?;
    let listing = output("llvm-objdump", &["-d", "--no-show-raw-insn", "--mattr=+crypto", path])?;
    let hex = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
    let mut straight = Vec::new();
    let mut loops = Vec::new();
    for (address, text) in listing.lines().filter_map(|line| line.split_once(':')) {
        let Some(address) = hex(address) else { continue };
        let text = text.trim();
        // In the listing, only a branch ends in an address and a `<symbol>`.
        let Some((branch, _)) = text.split_once(" <") else {
            straight.push((address, text));
            continue;
        };
        let target = branch.rsplit(char::is_whitespace).next().and_then(hex);
        if let Some(start) = straight.iter().position(|(address, _)| Some(*address) == target) {
            let body = straight[start..].iter().map(|(_, text)| text.to_string());
            loops.push(Vec::from_iter(body.chain(["b.ne .".into()])));
        }
        straight.clear();
    }
    let marks = |body: &Vec<String>| body.iter().filter(|text| text.starts_with(mark)).count();
    loops.into_iter().max_by_key(marks).context("it has no loop")
}
