//! `make update-bench`: measures updates and roll-outs, and fails if a figure misses its target.

mod device;
mod rollout;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let programs = std::env::args().nth(1).context("usage: hydra-update-bench FOLDER")?;
    device::run(programs.as_ref())?;
    rollout::run()
}
