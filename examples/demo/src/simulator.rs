//! `make demo` on the simulator, for a host that lacks the SDK or QEMU.

use std::path::Path;

use anyhow::{Context, Result};
use hydra_manifest::Profile;
use hydra_sim::{Faults, Link, Server};
use hydra_verifier_core::Device;

use crate::scenes::{FIRST, LAST, VICTIM, changed_byte, moving_malware};

/// Runs the demo, and writes the simulated device's files to `folder`.
pub fn run(folder: &Path) -> Result<()> {
    println!("\n== Starting the SIMULATOR");
    let link = Link::new(Faults::default(), 0);
    let reference = hydra_sim::example_reference(hydra_sim::EXAMPLE_TABLE_PAGES);
    let server = Server::start(folder, 0, reference, Profile::RESEARCH, link)?;
    let device = Device::load(&folder.join("device.toml"))?;
    let flip = || server.device(0).flip("workload", VICTIM).context("no such byte");
    changed_byte(&device, "in the simulator", flip)?;

    moving_malware(&device, || {
        let mut device = server.device(0);
        device.reboot();
        let placed = device.write("workload", &[LAST], 0);
        placed.and(device.write("workload", &[FIRST, LAST], 1000)).context("no such byte")
    })
}
