//! Spares QEMU work that shows nothing, so that `make test` fits in CI's time. `make soak`, the
//! demos and the benchmarks take none of these shortcuts.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::Setup;

/// Each instruction takes 4 ns of the device's time. On the host's clock, emulating the switches
/// between domains uses up most of a short budget, and an update takes ten times as long.
const INSTRUCTION_CLOCK: [&str; 2] = ["-icount", "shift=2"];

/// A flush guards only against a crash of the host. Killing QEMU loses no write either way.
const NO_FLUSHES: [&str; 2] = ["-set", "drive.counter.cache=unsafe"];

fn are_wanted() -> bool {
    std::env::var_os("HYDRA_SHORTCUTS").is_some()
}

/// Returns more arguments for QEMU.
pub fn arguments(setup: &Setup) -> Vec<&'static str> {
    let variable = |name| setup.environment.iter().rfind(|(it, _)| *it == name);
    // A device that computes all the time is quicker on the host's clock. One that U-Boot starts
    // mostly waits for its card.
    let counts = variable("FIRMWARE").is_some() && !setup.arguments.contains(&"-icount".into());
    let has_card = setup.counter || variable("COUNTER").is_some();
    let shortcuts = [
        (counts, INSTRUCTION_CLOCK),
        (has_card && setup.board == crate::MACHINE.board, NO_FLUSHES),
    ];
    let taken = shortcuts.into_iter().filter(|(suits, _)| *suits && are_wanted());
    taken.flat_map(|(_, arguments)| arguments).collect()
}

/// Copies any U-Boot to `folder`, with no two-second wait for a key at each boot. Returns the
/// variable that names the copy.
pub fn firmware(setup: &Setup, folder: &Path) -> Result<Option<(&'static str, PathBuf)>> {
    const WAIT: &[u8] = b"\0bootdelay=2\0";
    let firmware = setup.environment.iter().rfind(|(name, _)| *name == "FIRMWARE");
    let Some((name, path)) = firmware.filter(|_| are_wanted()) else { return Ok(None) };
    let mut u_boot = std::fs::read(path)?;
    if let Some(at) = u_boot.windows(WAIT.len()).position(|bytes| bytes == WAIT) {
        u_boot[at..][..WAIT.len()].copy_from_slice(b"\0bootdelay=0\0");
    }
    let copy = folder.join("u-boot.bin");
    std::fs::write(&copy, u_boot)?;
    Ok(Some((name, copy)))
}
