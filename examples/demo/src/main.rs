//! The demos of one device. This program runs on the host, and the first argument picks the demo.

#[cfg(feature = "sel4")]
mod redundancy;
mod scenes;
#[cfg(feature = "sel4")]
mod sel4;
#[cfg(feature = "simulator")]
mod simulator;
#[cfg(feature = "sel4")]
mod tee;
#[cfg(feature = "sel4")]
mod update;
#[cfg(feature = "sel4")]
mod vault;

use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "usage: hydra-demo sel4|simulator|update|vault|tee|redundancy FOLDER";

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [demo, folder] = &arguments[..] else { bail!(USAGE) };
    let folder = folder.as_ref();
    match demo.as_str() {
        #[cfg(feature = "simulator")]
        "simulator" => simulator::run(folder)?,
        #[cfg(feature = "sel4")]
        "sel4" => sel4::run(folder)?,
        #[cfg(feature = "sel4")]
        "update" => update::run(folder)?,
        #[cfg(feature = "sel4")]
        "vault" => vault::run(folder)?,
        #[cfg(feature = "sel4")]
        "tee" => tee::run(folder)?,
        #[cfg(feature = "sel4")]
        "redundancy" => redundancy::run(folder)?,
        _ => bail!(USAGE),
    }
    println!("\n== Shutting down");
    Ok(())
}
