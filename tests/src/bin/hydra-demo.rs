//! `make demo`: a changed byte is found, and then malware that moves escapes once and is caught.

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use hydra_manifest::Profile;
use hydra_sim::{Faults, Link, Server};
use hydra_tests::malware::{DETERMINISTIC, Malware, PAYLOAD, erase};
use hydra_tests::{Qemu, Setup, Variant, verifier_command};
use hydra_verifier::Verdict;

/// A calibration entry in the workload's `tables`.
const VICTIM: u64 = 0x2001_2345;

/// The first and the last page of `tables`, between which the malware hops.
const FIRST: u64 = 0x2000_0000;
const LAST: u64 = 0x209f_f000;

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
        [platform, folder] if platform == "sel4" => on_sel4(folder.as_ref())?,
        [platform, folder] if platform == "simulator" => on_simulator(folder.as_ref())?,
        _ => bail!("usage: hydra-demo sel4|simulator FOLDER"),
    }
    println!("\n== Shutting down");
    Ok(())
}

fn on_sel4(folder: &Path) -> Result<()> {
    println!("\n== Booting seL4 in QEMU");
    let qemu = Qemu::boot(folder, &Setup::default())?;
    println!("{}", qemu.console());
    changed_byte(|| qemu.attest_command(), "through QEMU", || qemu.flip("workload", VICTIM))?;
    drop(qemu);

    println!("\n== Booting an image whose workload is malware");
    let infected = Variant { programs: Some(folder.into()), ..Variant::infected() }.build()?;
    let files = hydra_tests::provision(&infected);
    let qemu = Qemu::boot(files.path(), &Setup::default().with(DETERMINISTIC))?;
    let malware = Malware::new(&qemu, folder)?;
    let erase = |address| erase(infected.reference(), address);
    let arm = || {
        malware.wait_until_done()?;
        malware.write(&[erase(FIRST), (LAST, PAYLOAD)])?;
        malware.arm(&[(FIRST, PAYLOAD), erase(LAST)])
    };
    moving_malware(|| qemu.attest_command(), arm)
}

fn on_simulator(folder: &Path) -> Result<()> {
    println!("\n== Starting the SIMULATOR");
    let link = Link::new(Faults::default(), 0);
    let reference = hydra_sim::example_reference(hydra_sim::EXAMPLE_TABLE_PAGES);
    let server = Server::start(folder, 0, reference, Profile::RESEARCH, link)?;
    let flip = || server.device(0).flip("workload", VICTIM).context("no such byte");
    changed_byte(|| verifier_command("attest", folder), "in the simulator", flip)?;

    let arm = || {
        let mut device = server.device(0);
        device.reboot();
        let placed = device.write("workload", &[LAST], 0);
        placed.and(device.write("workload", &[FIRST, LAST], 1000)).context("no such byte")
    };
    moving_malware(|| verifier_command("attest", folder), arm)
}

fn changed_byte(
    attest: impl Fn() -> Command,
    how: &str,
    flip: impl FnOnce() -> Result<()>,
) -> Result<()> {
    println!("\n== Attesting the running device");
    expect(&mut attest(), Verdict::Trusted)?;
    println!("\n== Changing one bit of the workload's memory at {VICTIM:#x}, {how}");
    flip()?;
    println!("\n== Attesting again");
    expect(&mut attest(), Verdict::Compromised)
}

/// `arm` puts the malware in the last page, ready to hop to the first in the next measurement.
fn moving_malware(attest: impl Fn() -> Command, arm: impl Fn() -> Result<()>) -> Result<()> {
    println!(
        "\n== The malware hops into a page that is already measured. With --lock none it ESCAPES"
    );
    arm()?;
    expect(attest().args(["--lock", "none"]), Verdict::Trusted)?;
    println!("\n== It does the same again. With the default lock it is CAUGHT");
    arm()?;
    expect(&mut attest(), Verdict::Compromised)
}

fn expect(attest: &mut Command, verdict: Verdict) -> Result<()> {
    let status = attest.args(["--timeout", "60"]).status()?;
    ensure!(
        status.code() == Some(verdict.exit_code().into()),
        "expected {verdict:?}, got {status}"
    );
    Ok(())
}
