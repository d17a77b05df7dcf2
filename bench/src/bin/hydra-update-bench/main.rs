//! `make update-bench`: measures updates and roll-outs, and fails if a figure misses its target.

mod device;
mod rollout;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let programs = std::env::args().nth(1).context("usage: hydra-update-bench FOLDER")?;
    // `ONLY=device` or `ONLY=rollout` chooses one of the two parts.
    let only = std::env::var("ONLY").unwrap_or_default();
    if only != "rollout" {
        device::run(programs.as_ref())?;
    }
    if only != "device" {
        rollout::run()?;
    }
    Ok(())
}
