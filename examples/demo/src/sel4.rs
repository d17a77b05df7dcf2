//! `make demo` on seL4, in QEMU.

use std::path::Path;

use anyhow::Result;
use hydra_rig::malware::{DETERMINISTIC, Malware, PAYLOAD, erase};
use hydra_rig::{Qemu, Setup, Variant};

use crate::scenes::{FIRST, LAST, VICTIM, changed_byte, moving_malware};

/// Runs the demo. `folder` must contain an image and the programs of `tests/hostile`.
pub fn run(folder: &Path) -> Result<()> {
    println!("\n== Booting seL4 in QEMU");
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
