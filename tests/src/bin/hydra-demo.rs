//! `make demo`: boot, attest, change one byte from outside, attest again, shut down.

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use hydra_manifest::Profile;
use hydra_sim::{Faults, Link, Server};
use hydra_tests::{Qemu, Setup, attest_command};
use hydra_verifier::Verdict;

/// A calibration entry in the workload's `tables`.
const VICTIM: u64 = 0x2001_2345;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let Err(error) = run(&arguments) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(arguments: &[String]) -> Result<()> {
    match arguments {
        [platform, folder] if platform == "sel4" => on_sel4(folder.as_ref()),
        [platform, folder] if platform == "simulator" => on_simulator(folder.as_ref()),
        _ => bail!("usage: hydra-demo sel4|simulator FOLDER"),
    }
}

fn on_sel4(folder: &Path) -> Result<()> {
    println!("\n== Booting seL4 in QEMU");
    let qemu = Qemu::boot(folder, &Setup::default())?;
    println!("{}", qemu.console());
    story(|| qemu.attest_command(), "through QEMU", || qemu.flip("workload", VICTIM))
}

fn on_simulator(folder: &Path) -> Result<()> {
    println!("\n== Starting the SIMULATOR");
    let link = Link::new(Faults::default(), 0);
    let reference = hydra_sim::example_reference(hydra_sim::EXAMPLE_TABLE_PAGES);
    let server = Server::start(folder, 0, reference, Profile::RESEARCH, link)?;
    let flip = || server.device().flip("workload", VICTIM).context("no such byte");
    story(|| attest_command(folder), "in the simulator", flip)
}

fn story(attest: impl Fn() -> Command, how: &str, flip: impl FnOnce() -> Result<()>) -> Result<()> {
    println!("\n== Attesting the running device");
    expect(attest(), Verdict::Trusted)?;
    println!("\n== Changing one bit of the workload's memory at {VICTIM:#x}, {how}");
    flip()?;
    println!("\n== Attesting again");
    expect(attest(), Verdict::Compromised)?;
    println!("\n== Shutting down");
    Ok(())
}

fn expect(mut attest: Command, verdict: Verdict) -> Result<()> {
    let status = attest.args(["--timeout", "60"]).status()?;
    ensure!(
        status.code() == Some(verdict.exit_code().into()),
        "expected {verdict:?}, got {status}"
    );
    Ok(())
}
