//! The `hydra-image` command.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use hydra_files::typed::Address;
use hydra_image::{Identity, Inputs, Release, StaticIp};

/// Builds HYDRA images.
#[derive(Parser)]
#[command(name = "hydra-image", version)]
enum Command {
    /// Build a bootable image, its reference and its device file
    Build(Build),
}

#[derive(Args)]
struct Build {
    /// The system description
    #[arg(long, value_name = "FILE")]
    system: PathBuf,
    /// The board's folder
    #[arg(long, value_name = "FOLDER")]
    board: PathBuf,
    /// The Microkit 2.3.0 SDK
    #[arg(long, env = "MICROKIT_SDK", value_name = "FOLDER")]
    sdk: PathBuf,
    /// The SDK's configuration
    #[arg(long, default_value = "release")]
    config: String,
    /// Where to look for ELF and prefill files, after the system description's folder
    #[arg(long, value_name = "FOLDER")]
    search_path: Vec<PathBuf>,
    /// `research` or `production` [default: the board's]
    #[arg(long)]
    profile: Option<String>,
    /// Where the verifier will reach the device
    #[arg(long, value_name = "HOST:PORT")]
    address: Address,
    /// The device's own address [default: from DHCP]
    #[arg(long, value_name = "ADDRESS/PREFIX")]
    ip: Option<StaticIp>,
    /// The router, with --ip
    #[arg(long, requires = "ip", value_name = "ADDRESS")]
    gateway: Option<Ipv4Addr>,
    /// What the console prints once the device is ready
    #[arg(long, default_value = "", value_name = "TEXT")]
    hint: String,
    /// Where to write. A key or boot counter already there is kept
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
}

fn main() -> ExitCode {
    let Command::Build(build) = Command::parse();
    if let Err(error) = run(build) {
        eprintln!("error: {error:#}");
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}

fn run(build: Build) -> anyhow::Result<()> {
    let Build { system, board, sdk, config, search_path, profile, .. } = build;
    let Build { address, ip, gateway, hint, out, .. } = build;
    let release = Release::build(&Inputs { system, board, sdk, config, search_path, profile })?;
    release.write_device(&Identity { address, ip, gateway, hint }, &out)?;
    let reference = release.reference();
    println!("{}: release {}", out.join("loader.img").display(), hex::encode(reference.release()));
    for region in reference.regions() {
        println!("  {:<20} {:#x}..{:#x}", region.to_string(), region.start, region.end);
    }
    Ok(())
}
