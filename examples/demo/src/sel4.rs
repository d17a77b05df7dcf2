//! `make demo` on seL4, in QEMU.

use std::path::Path;

use anyhow::Result;
use hydra_builder::Program;
use hydra_rig::malware::{DETERMINISTIC, Malware, PAYLOAD, erase};
use hydra_rig::{Qemu, Setup, VALVE_MARK, Variant};
use hydra_verifier_core::{Lock, Verdict};

use crate::scenes::{FIRST, LAST, VICTIM, changed_byte, expect, moving_malware};

/// Shows that a domain is caught when one of its function pointers is diverted.
fn hijack(folder: &Path) -> Result<()> {
    println!("\n== Booting seL4 in QEMU, with a valve controller as the workload");
    let variant = Variant::small().running("valve").with_programs(folder).without_vault();
    let files = hydra_rig::provision(&variant.build()?);
    let qemu = Qemu::boot(files.path(), &Setup::default())?;
    let device = qemu.device()?;
    println!("\n== Attesting the running device");
    expect(&device, Lock::CopyLazy, Verdict::Trusted)?;

    println!(
        "\n== Pointing an alarm's handler at a factory routine, as a memory bug would. No code changes"
    );
    let valve = Program::load(&folder.join("valve.elf"))?;
    qemu.overwrite_after("workload", &valve, VALVE_MARK + 1, 1, valve.symbol("open_fully")?.start)?;
    println!("\n== Attesting again");
    expect(&device, Lock::CopyLazy, Verdict::Compromised)
}

/// Runs the demo. `folder` must contain an image and the programs of `tests/hostile`.
pub fn run(folder: &Path) -> Result<()> {
    hijack(folder)?;

    println!("\n== Booting the example system, whose workload controls a motor");
    let qemu = Qemu::boot(folder, &Setup::default())?;
    println!("{}", qemu.console());
    changed_byte(&qemu.device()?, "through QEMU", || qemu.flip("workload", VICTIM))?;
    drop(qemu);

    println!("\n== Booting an image whose workload is malware");
    let infected = Variant::infected().with_programs(folder).without_vault().build()?;
    let files = hydra_rig::provision(&infected);
    let qemu = Qemu::boot(files.path(), &Setup::default().with(DETERMINISTIC))?;
    let malware = Malware::new(&qemu, folder)?;
    let erase = |address| erase(infected.reference(), address);
    moving_malware(&qemu.device()?, || {
        malware.wait_until_done()?;
        malware.write(&[erase(FIRST), (LAST, PAYLOAD)])?;
        malware.arm(&[(FIRST, PAYLOAD), erase(LAST)])
    })
}
