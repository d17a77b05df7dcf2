//! The `hydra-image` command, which developers and factories run on the host to build, audit and
//! sign releases and to provision devices. The work is done by the `hydra-builder` library.

mod build;
mod provision;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use clap::Parser;
use hydra_builder::deploy::{Card, DataSigning, OldVault, Signing, write_counter};
use hydra_builder::integrate::{Init, Integration};
use hydra_files::terminal;

/// Builds HYDRA releases, and makes devices of them.
#[derive(Parser)]
#[command(name = "hydra-image", version)]
enum Command {
    /// Build a release: a bootable image without a key, and its reference
    Build(build::Build),
    /// Write a first attest.toml for your own Microkit system, with every declaration that it needs
    Init(Init),
    /// Build a release from your own Microkit system, by adding HYDRA to it
    Integrate {
        #[command(flatten)]
        integration: Integration,
        /// The folder to write the release to
        #[arg(long, value_name = "FOLDER")]
        out: PathBuf,
    },
    /// Watch a domain's variables during a test run in QEMU, and print rules for attest.toml
    Propose(hydra_builder::Proposal),
    /// Print who can touch what in a release, and check the security rules. Every build does this
    #[command(
        after_help = "Exit codes: 0 every rule holds, 1 one is broken, 2 bad arguments or files"
    )]
    Audit {
        /// The release's folder
        #[arg(long, value_name = "FOLDER")]
        release: PathBuf,
    },
    /// Make identities and device files, one at a time or from a CSV file
    Provision(provision::Provision),
    /// Start a boot counter on a card. Do this after every re-imaging
    Counter {
        /// The release's folder
        #[arg(long, value_name = "FOLDER")]
        release: PathBuf,
        /// The whole card, such as /dev/sdb, or a file for QEMU
        #[arg(long, value_name = "FILE")]
        card: PathBuf,
    },
    /// Wrap a release in a signed FIT, for U-Boot's verified boot and for updates
    Sign {
        #[command(flatten)]
        signing: Signing,
        /// The update's version. A device accepts only a higher version than it runs [default: the
        /// seconds since 1970]
        #[arg(long, value_name = "NUMBER")]
        version: Option<u64>,
    },
    /// Sign new per-device bytes, which `hydra-verifier update --data` then sends to the devices
    SignData {
        #[command(flatten)]
        signing: DataSigning,
        /// The version of the bytes. A device refuses a lower version than it has kept [default:
        /// the seconds since 1970]
        #[arg(long, value_name = "NUMBER")]
        version: Option<u64>,
    },
    /// Make a device's first card, with two slots for updates
    Card(Card),
    /// Draft the board.toml of a board that the SDK has, from its device tree
    Board(hydra_builder::Drafting),
    /// Build an image that tries a board's devices. `make self-test` calls this
    SelfTest(hydra_builder::SelfTest),
    /// Print the demo's system description, generated from the descriptions of HYDRA's domains
    Describe,
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        terminal::err(format_args!("error: {error:#}"));
        ExitCode::from(2)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Audit { release } => return build::audit(&release),
        Command::Build(build) => build.run()?,
        Command::Init(init) => build::init(&init)?,
        Command::Integrate { integration, out } => build::integrate(&integration, &out)?,
        Command::Provision(provision) => provision.run()?,
        Command::Counter { release, card } => {
            let has_backup = write_counter(&release, &card)?;
            terminal::out(format_args!("{}: a new boot counter", card.display()));
            if !has_backup {
                terminal::out(
                    "It has no backup: the half MiB from 11 MiB on is not free and blank",
                );
            }
        }
        Command::Propose(proposal) => terminal::out(format_args!("{}", proposal.run()?)),
        Command::Board(drafting) => {
            let path = drafting.run()?;
            let advice = "Check `disk` and `reserved` there, as docs/guides/boards.md says";
            terminal::out(format_args!("{}: written. {advice}", path.display()));
        }
        Command::SelfTest(self_test) => {
            self_test.run()?;
            terminal::out(format_args!("{}: the self-test's image", self_test.out.display()));
        }
        Command::Describe => print!("{}", hydra_builder::demo_system()),
        Command::Sign { signing, version } => {
            let version = version.unwrap_or(UNIX_EPOCH.elapsed()?.as_secs());
            let written = signing.run(version)?;
            terminal::out(format_args!("{}: signed", written.image.display()));
            if let Some(path) = written.update {
                terminal::out(format_args!("{}: signed, as version {version}", path.display()));
            }
        }
        Command::SignData { signing, version } => {
            let version = version.unwrap_or(UNIX_EPOCH.elapsed()?.as_secs());
            for path in signing.run(version)? {
                terminal::out(format_args!("{}: signed, as version {version}", path.display()));
            }
        }
        Command::Card(card) => {
            let old_vault = card.run()?;
            let path = card.card.display();
            terminal::out(format_args!("{path}: written. It holds the key; never copy it"));
            match old_vault {
                OldVault::Absent => {}
                OldVault::Kept => terminal::out("The vault's store on it was kept"),
                OldVault::Destroyed => terminal::out("The vault's store on it was destroyed"),
                OldVault::OfOtherDevice(id) => terminal::out(format_args!(
                    "It was the card of {id}, whose vault's store was destroyed"
                )),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
