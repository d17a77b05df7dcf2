//! `make demo`: a changed byte is found, and then malware that moves escapes once and is caught.

#[cfg(feature = "sel4")]
mod redundancy;
#[cfg(feature = "sel4")]
mod sel4;
mod simulator;
mod story;
#[cfg(feature = "sel4")]
mod tee;
#[cfg(feature = "sel4")]
mod update;
#[cfg(feature = "sel4")]
mod vault;

use std::process::ExitCode;

use anyhow::{Result, bail};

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
        #[cfg(feature = "sel4")]
        [platform, folder] if platform == "sel4" => sel4::run(folder.as_ref())?,
        #[cfg(feature = "sel4")]
        [story, folder] if story == "update" => update::run(folder.as_ref())?,
        #[cfg(feature = "sel4")]
        [story, folder] if story == "vault" => vault::run(folder.as_ref())?,
        #[cfg(feature = "sel4")]
        [story, folder] if story == "tee" => tee::run(folder.as_ref())?,
        #[cfg(feature = "sel4")]
        [story, folder] if story == "redundancy" => redundancy::run(folder.as_ref())?,
        [platform, folder] if platform == "simulator" => simulator::run(folder.as_ref())?,
        _ => bail!("usage: hydra-demo sel4|simulator|update|vault|tee|redundancy FOLDER"),
    }
    println!("\n== Shutting down");
    Ok(())
}
