//! `make update-demo`: an infection is healed, a good update is kept, and a bad one is rolled back.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use hydra_control::Config;
use hydra_rig::{Qemu, Setup, UpdateRig, Variant};

use crate::scenes::VICTIM;

/// Runs the demo. `folder` must contain HYDRA's programs and those of `tests/hostile`.
pub fn run(folder: &Path) -> Result<()> {
    let shipped = || Variant::shipped().offering("reset heal update", "").with_programs(folder);
    println!("\n== Making a release key, and a card with version 1. U-Boot starts it, in QEMU");
    let update_rig = UpdateRig::with_device(&shipped().build()?)?;
    let qemu = update_rig.boot(Setup::default())?;
    expect(&qemu, "attest", None, 0, "trusted")?;

    println!("\n== Infecting the workload's memory at {VICTIM:#x}, through QEMU");
    qemu.flip("workload", VICTIM)?;
    expect(&qemu, "attest", None, 1, "compromised")?;
    println!("\n== HEALING it, without a reboot");
    expect(&qemu, "heal", None, 0, "done: 1 page sent back")?;

    println!("\n== Version 2 turns the motor faster. It passes its trial, and is KEPT");
    let faster = Config { target_rpm: 3600, ..Config::SHIPPED };
    let file = update_rig.path("faster.bin");
    fs::write(&file, faster.to_word().to_le_bytes())?;
    let good = shipped().replace("config.bin", &file.to_string_lossy());
    let good = update_rig.publish(&good.build()?, 2)?;
    expect(&qemu, "update", Some(&good), 0, "done: it keeps version 2")?;

    println!("\n== Version 3 is signed too, but its workload crashes. It is ROLLED BACK");
    let bad = update_rig.publish(&shipped().running("crasher").with_scratch().build()?, 3)?;
    expect(&qemu, "update", Some(&bad), 4, "rolled back")?;
    println!("\n== Version 2 runs again");
    expect(&qemu, "attest", None, 0, "trusted")
}

/// Runs a subcommand of `hydra-verifier`. Fails unless it exits with `code` and its first line
/// starts with `start`.
fn expect(qemu: &Qemu, name: &str, release: Option<&Path>, code: i32, start: &str) -> Result<()> {
    let mut command = qemu.verifier_command(name);
    command.args(release.iter().flat_map(|folder| ["--release".as_ref(), *folder]));
    println!("$ hydra-verifier {name}");
    let mut child = command.args(["--timeout", "60"]).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("it has no output")?).lines();
    let said: Vec<_> = lines.map_while(Result::ok).inspect(|line| println!("{line}")).collect();
    let is_expected = said.first().is_some_and(|line| line.starts_with(start));
    let status = child.wait()?;
    ensure!(status.code() == Some(code) && is_expected, "expected `{start}` and exit code {code}");
    Ok(())
}
